"""A simulated pelvis. Positions are in mm from the centre of the prostate; ranges are wider than adult anatomy."""

import numpy as np
from attrs import evolve
from numpy.random import Generator

from steadybeam.core.values.case import Case, Roi
from steadybeam.core.values.grid import Array, Grid, Volume
from steadybeam.plugins.simulators.shapes import Shapes


def simulate(seed: int, voxel_mm: float, prostate_cc: float | None, vesicles: bool | None) -> Case:
    random = np.random.default_rng(seed)
    build = random.beta(1.5, 2)  # from thin to very large
    half = np.array([142 + 103 * build, 88 + 62 * build + random.uniform(-6, 10)])
    centre = random.uniform([-10, -18], [10, 12])
    reach = np.maximum(half + 20, (195, 0))
    low, high = np.append(centre - reach, -95), np.append(centre + reach, 125)
    shapes = Shapes(Grid(low + random.uniform(0, 2, 3), (voxel_mm,) * 3, np.ceil((high - low) / voxel_mm)))
    rough = shapes.noise(random, 15)

    drawn_cc, drawn_vesicles = 14 * (160 / 14) ** random.beta(1.5, 1.5), random.random() < 0.4
    with_vesicles = drawn_vesicles if vesicles is None else vesicles
    organs, contents = _organs(shapes, random, rough, prostate_cc or drawn_cc, with_vesicles)
    femurs, pelvis = _bones(shapes, random, rough, hip_mm=random.uniform(78, 92) + 10 * build)
    bones = np.minimum(pelvis, np.minimum(*femurs.values()))
    body = np.minimum(_trunk(shapes, random, centre, half) + 1.5 * rough, bones - 8)  # thin hips bulge

    hu = np.full(shapes.grid.shape, -1000, np.float32)

    def paint(distance: Array, value: float | Array) -> None:
        hu[:] += shapes.inside(distance) * (value - hu)

    paint(body, random.uniform(-115, -85))
    paint(body + 6 + 50 * build * random.uniform(0.5, 1) + 3 * rough, random.uniform(30, 55))  # muscle, under the fat
    paint(shapes.ellipsoid((0, 15, 25), (52, 70, 85)) + 4 * rough, random.uniform(-95, 30))  # pelvic fat, or muscle
    cortex, marrow = random.uniform(600, 1150), random.uniform(120, 380)
    for bone in (pelvis, np.minimum(*femurs.values())):
        paint(bone, cortex)
        paint(bone + random.uniform(1.5, 3.5), marrow - 60 * rough)
    for name, distance in organs.items():
        paint(distance, 8 if name == "Bladder" else 38)
    for distance, value in contents:
        paint(distance, value)
    hu += random.uniform(5, 14) * shapes.inside(body) * random.standard_normal(hu.shape, np.float32)

    grid = evolve(shapes.grid, origin_mm=shapes.grid.origin_mm + random.uniform(-40, 40, 3).round())
    kinds = {"CTV": "CTV", "External": "EXTERNAL"}
    rois = [
        Roi(name, Volume(grid, shapes.inside(distance)).trimmed(), kinds.get(name, "ORGAN"))
        for name, distance in {**organs, **femurs, "External": body}.items()
    ]
    return Case(Volume(grid, np.maximum(hu.round(), -1000)), tuple(rois), simulated=True)


def _trunk(shapes: Shapes, random: Generator, centre: Array, half: Array) -> Array:
    x, y, z = np.ix_(*(shapes.grid.centres(axis).astype(np.float32) for axis in range(3)))
    power, waist, belly = random.uniform([2.3, 0, 0], [3.6, 0.08, 0.1]).tolist()
    (middle_x, middle_y), (half_x, half_y) = centre.tolist(), half.tolist()
    across = np.abs((x - middle_x) / (half_x * (1 - waist * z / 125))) ** power
    through = np.abs((y - middle_y) / (half_y * (1 + belly * z / 125))) ** power
    return np.asarray(((across + through) ** (1 / power) - 1) * (half_x + half_y) / 2)


def _organs(
    shapes: Shapes, random: Generator, rough: Array, prostate_cc: float, vesicles: bool
) -> tuple[dict[str, Array], list[tuple[Array, float]]]:
    """The soft-tissue ROIs, and what lies in and between them with its CT number."""
    radii = random.uniform([0.95, 0.8, 0.8], [1.25, 1.1, 1.3])
    radii *= np.cbrt(prostate_cc * 1000 / (4 / 3 * np.pi * radii.prod()))
    wide, deep, tall = radii
    gland = shapes.ellipsoid((0, 0, 0), radii, random.uniform(-35, 35), random.uniform(-0.05, 0.35))
    gland = _as_drawn(shapes, random.spawn(1)[0], gland + random.uniform(0.3, 1.6) * rough, radii)
    root, reach = np.array([0.2 * wide, 0.5 * deep, 0.6 * tall]), random.uniform([8, 5, 8], [26, 18, 24])
    tips = [(root + reach + random.normal(0, 2, 3)) * (side, 1, 1) for side in (1, -1)]
    pair = shapes.tube([tips[0], root, root * (-1, 1, 1), tips[1]], random.uniform(5, 8.5)) + 0.7 * rough
    ctv = np.minimum(gland, pair) if vesicles else gland

    insert = random.choice(["none", "spacer", "balloon"], p=[0.7, 0.15, 0.15])
    gap = random.uniform(7, 14) if insert == "spacer" else random.uniform(0, 3)
    widths = random.uniform([9, 10, 11, 11, 9], [12, 19, 24, 25, 18])
    if insert == "balloon":
        widths[1:3] = random.uniform(19, 25)
    behind = deep + widths[2] + gap + random.uniform(-4, 1)
    path = np.array([(0, 0.7, -tall - 18), (0, 0.8, -tall), (0, 1, 0), (0, 1.25, 35), (0, 1.2, 75)]) * (1, behind, 1)
    path += random.normal(0, [3, 3, 1], (5, 3))
    rectum = np.maximum(shapes.tube(path, widths) + 1.2 * rough, gap - ctv)
    canal = np.maximum(shapes.tube([path[0], path[0] + (0, 10, -28)], random.uniform(9, 13)), -rectum)

    size = random.uniform([0.95, 0.9, 0.65], [1.25, 1.25, 1.05])
    size *= np.cbrt(30_000 * 20 ** random.random() / (4 / 3 * np.pi * size.prod()))  # from 30 to 600 cc
    middle = random.uniform([-8, -28, 0], [8, -6, 6]) + np.array([0, 0, 0.7 * (tall + size[2])])
    bladder = shapes.ellipsoid(middle, size, random.uniform(-10, 35)) + 2 * rough
    bladder = np.maximum(bladder, -np.minimum(ctv, rectum))

    contents = [(pair, 35.0)]
    if insert == "spacer":
        gel = shapes.ellipsoid((0, deep + gap / 2 - 2, 0), (18, gap, 0.9 * tall))
        contents.append((np.maximum(gel, -np.minimum(ctv, rectum)), float(random.choice([15, 130]))))
    if insert == "balloon":
        balloon = np.maximum(shapes.tube(path[1:3], widths[1:3]), rectum) + 3
        contents.append((balloon, float(random.choice([0, -1000]))))
    elif random.random() < 0.55:
        gas = shapes.ellipsoid(path[random.integers(2, 4)], random.uniform([8, 8, 10], [24, 24, 35])) + 3 * rough
        contents.append((np.maximum(gas, rectum + 2.5), -950))
    if random.random() < 0.4:  # marker seeds or calcifications
        seeds = [shapes.ellipsoid(random.uniform(-0.5, 0.5, 3) * radii, 1.4) for _ in range(3)]
        contents.append((np.min(seeds, 0), random.uniform(600, 2200)))
    if random.random() < 0.3:  # gas in a loop of bowel above the bladder
        loop = shapes.ellipsoid(middle + random.uniform([-30, -15, 10], [30, 25, 45]), random.uniform(8, 25, 3))
        contents.append((np.maximum(loop + 3 * rough, 3 - np.minimum(bladder, ctv)), -950))
    return {"CTV": ctv, "Bladder": bladder, "Rectum": rectum, "AnalCanal": canal}, contents


def _as_drawn(shapes: Shapes, random: Generator, gland: Array, radii: Array) -> Array:
    """Contours are drawn slice by slice: they are lopsided, jump a little between slices, and often end flat."""
    z = shapes.grid.centres(2).astype(np.float32)
    jumps = random.normal(0, random.uniform(0, 0.6), 100).astype(np.float32)[(z // 3).astype(int)]
    lopsided = float(random.uniform(0, 0.1) * radii.min()) * shapes.noise(random, 28)
    apex, base = random.uniform(0.65, 1.2, 2)
    drawn = gland + jumps + lopsided
    cut = np.maximum(drawn, np.maximum(-float(apex * radii[2]) - z, z - float(base * radii[2])))
    for _ in range(3):  # grows it back to its volume
        lost_cc = (shapes.inside(gland).sum() - shapes.inside(cut).sum()) * shapes.grid.voxel_cc
        cut -= float(1000 * lost_cc / (4 * np.pi * np.cbrt(radii.prod()) ** 2))
    return np.asarray(cut)


def _bones(shapes: Shapes, random: Generator, rough: Array, hip_mm: float) -> tuple[dict[str, Array], Array]:
    """Each femur, and the pelvic ring with the sacrum."""
    hip, head = np.array([hip_mm, *random.uniform([-16, 2], [10, 34])]), random.uniform(21, 27)
    pubis = np.array([8, random.uniform(-56, -44), hip[2] - random.uniform(12, 26)])
    pelvis = shapes.tube(np.array([(0, 70, -20), (0, 80, 25), (0, 68, 65), (0, 40, 105)]) + hip * (0, 0.5, 1), 9)
    femurs = {}
    for name, side in {"Femur_L": (1, 1, 1), "Femur_R": (-1, 1, 1)}.items():
        joint = hip + random.normal(0, 2, 3)
        trochanter = joint + random.uniform([34, 0, -38], [46, 28, -26])
        neck = [joint, (joint + trochanter) / 2, trochanter, trochanter + np.array([-4, -6, -90])]
        femur = np.minimum(shapes.tube(np.multiply(neck, side), (16, 15, 20, 14)), shapes.ellipsoid(joint * side, head))
        femur = np.minimum(femur, shapes.ellipsoid(np.add(trochanter, (8, 6, 16)) * side, (12, 16, 20)))
        femurs[name] = femur + 0.6 * rough
        ischium = np.add(joint, [(-18, 24, 0), (-24, 36, -30), (-28, 34, -58)])
        ring = np.array([*ischium, (22, pubis[1] + 22, pubis[2] - 34), pubis, np.add(joint, (-22, -22, 2))])
        ilium = np.add(joint, [(-6, 4, 24), (-8, 12, 55), (18, 14, 105)])
        for part in (
            shapes.tube(np.multiply(ring, side), np.array([14, 12, 14, 6, 11, 9]) * random.uniform(0.85, 1.15)),
            shapes.tube(np.multiply(ilium, side), (24, 14, 12)),
            shapes.ellipsoid(np.add(joint, (-12, 2, 7)) * side, (head - 2, head + 9, head + 7)),  # the socket
        ):
            pelvis = np.minimum(pelvis, np.maximum(part, 3 - femur))
    return femurs, pelvis + 0.9 * rough
