"""A patient's other images: breathing phases, repeat CTs and rotations, each matched to the reference CT."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import scipy
from attrs import evolve

from steadybeam.core.contracts.config import Config
from steadybeam.core.errors import require
from steadybeam.core.patient import roles
from steadybeam.core.patient.body import body_of
from steadybeam.core.patient.derived import with_derived
from steadybeam.core.patient.regions import common, union
from steadybeam.core.patient.registration import averaged, deformation, rigid
from steadybeam.core.patient.warping import by_field, by_matrix, carried, inverse, warped
from steadybeam.core.values.case import DEVICES, Case, Roi
from steadybeam.core.values.grid import Array, Vector, Volume
from steadybeam.core.values.scene import BODY, Image, Scene

# A registration fails below this correlation of the two CTs in the body, or if a larger share of the body folds over...
LEAST_SIMILARITY, MOST_FOLDED = 0.9, 0.005
MOST_GROWTH = 1.4  # ...or if a target that it carries changes its volume by a larger factor
KEPT_MM = 6.0  # the voxels of a field once it has carried the contours, and is left to carry doses


def registered(case: Case, others: Sequence[Case], config: Config) -> list[Image]:
    """Each of the other images once, and none that is the reference itself."""
    images, seen = list[Image](), [case]
    for number, other in enumerate(others, 1):
        name = f"image {number}" if other.phase_percent is None else f"phase {other.phase_percent:g} %"
        ids = {str(each.identity.get("PatientID") or "").strip().casefold() for each in (case, other)} - {""}
        require(len(ids) < 2, f"The {name} is of another patient: its PatientID differs. Give this patient's images.")
        if not any(each.ct.grid == other.ct.grid and np.array_equal(each.ct.values, other.ct.values) for each in seen):
            seen.append(other)
            images.append(_registered(case, other, name + f" ({number})" * any(i.name == name for i in images), config))
    return images


def _registered(case: Case, other: Case, name: str, config: Config) -> Image:
    ct = case.ct.grid
    same = other.position in ("", case.position)
    require(same, f"The {name} is in position {other.position}, and the CT in {case.position}.")
    matrix, placed = _placement(case, other)
    named = {role: names for role, names in config.rois.items() if role == BODY}
    body = body_of(case.ct, roles.assign(case.rois, named, config.naming, ask=False).get(BODY, []))[0].coverage
    assert body
    hu, own, lacks = other.ct, list(other.rois), None
    if other.ct.grid != ct or not np.allclose(matrix, np.eye(4)):
        source, shown = by_matrix(matrix), other.ct.grid.part([-1] * 3, np.add(other.ct.grid.shape, 1))
        unseen = warped(Volume(shown, np.pad(np.ones(other.ct.grid.shape, bool), 1)), ct, source).values < 0.4
        hu = Volume(ct, np.where(unseen, case.ct.values, warped(other.ct, ct, source).values))
        own = [carried(roi, ct, source, by_matrix(np.linalg.inv(matrix))) for roi in other.rois]
        lacks = Volume(ct, unseen * body.within(ct).values).trimmed()
    box = common(ct, body.grid.covering(body.grid.bounds_mm + np.array([[-15], [15]]))) or ct
    moved = deformation(case.ct, hu, box)
    match = _match(case.ct, hu, body, moved)
    failed, folded = f"The registration of the {name} failed:", match["folded_percent"]
    cure = "Check that it is of this patient and region, in the same position."
    alike = match["similarity"] >= LEAST_SIMILARITY
    require(alike, f"{failed} the similarity of the CTs is {match['similarity']:.2f}, below {LEAST_SIMILARITY}. {cure}")
    require(folded <= 100 * MOST_FOLDED, f"{failed} it folds {folded:.1f} % of the body. {cure}")
    drawn, back = {roi.name.casefold(): roi for roi in own if roi.coverage}, by_field(inverse(moved))

    def matching(roi: Roi) -> Roi:
        if roi.name.casefold() in drawn and roi.kind not in DEVICES:
            return evolve(roi, coverage=drawn[roi.name.casefold()].coverage, whole=None)
        return roi if roi.kind == "SUPPORT" else carried(roi, ct, back, by_field(moved))

    names = ", ".join(roi.name for roi in case.rois if roi.name.casefold() in drawn)
    matched = evolve(case, ct=hu, rois=list(map(matching, case.rois)), notes=(), lacks=lacks)
    return Image(name, matched, moved, {"placed": placed, **match, "own_contours": names})


def _placement(case: Case, other: Case) -> tuple[Array, str]:
    """The matrix from the reference's points to the other's, and where it comes from."""
    frames, stated = (case.frame_of_reference, other.frame_of_reference), {**case.placements, **other.placements}
    if frames[0] == frames[1] or not all(frames):
        return np.eye(4), "same frame"
    if all(frame in stated for frame in frames):
        return np.linalg.inv(stated[frames[1]]) @ stated[frames[0]], "DICOM registration"
    return rigid(case.ct, other.ct), "rigid registration"


def _match(reference: Volume, other: Volume, body: Volume, moved: Sequence[Volume]) -> dict[str, float]:
    grid = moved[0].grid
    inside, fixed, moving = body.on(grid).values > 0.9, averaged(reference, grid), averaged(other, grid)
    after = warped(Volume(grid, moving), grid, by_field(moved)).values
    slopes = np.array([[slope[inside] for slope in np.gradient(each.values, *grid.spacing_mm)] for each in moved])

    def similarity(values: Array) -> float:
        """In and just around the body, so that a uniform phantom has an outline to correlate."""
        near = scipy.ndimage.maximum_filter(inside, 5)
        return float(np.corrcoef(fixed[near], values[near])[0, 1])

    return {
        "similarity_before": similarity(moving),
        "similarity": similarity(after),
        "largest_motion_mm": float(np.quantile(np.linalg.norm([each.values[inside] for each in moved], axis=0), 0.999)),
        "folded_percent": float(100 * (np.linalg.det(np.eye(3) + np.moveaxis(slopes, -1, 0)) <= 0).mean()),
    }


def rotated(scene: Scene, rotation_deg: float | Vector) -> Iterator[Image]:
    """The patient, turned both ways about each axis through the target's centre."""
    case, coarse, centre_mm = scene.case, scene.case.ct.grid.respaced(10), _centre_mm(scene)
    for (axis, degrees), sign in product(enumerate(np.broadcast_to(rotation_deg, 3)), (1, -1)):
        if degrees:
            matrix, i, j, angle = np.eye(4), (axis + 1) % 3, (axis + 2) % 3, np.radians(sign * degrees)
            matrix[[i, i, j, j], [i, j, i, j]] = np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)
            matrix[:3, 3] = centre_mm - matrix[:3, :3] @ centre_mm
            onward, back = by_matrix(matrix), by_matrix(np.linalg.inv(matrix))
            rois = [roi if roi.kind == "SUPPORT" else carried(roi, case.ct.grid, back, onward) for roi in case.rois]
            moved = (onward(coarse) - by_matrix(np.eye(4))(coarse)).T.reshape(3, *coarse.shape).astype(np.float32)
            turned = evolve(case, ct=warped(case.ct, case.ct.grid, back), rois=rois)
            name = f"turned {sign * degrees:+g}° about {'xyz'[axis]}"
            yield Image(name, turned, tuple(Volume(coarse, each) for each in moved))


def over_images(case: Case, images: Sequence[Image], config: Config) -> tuple[Case, list[Image]]:
    """With each derived ROI that is `over_images` as the union of what it is on each."""
    cases = [case, *(image.case for image in images)]
    for name, rule in config.derived.items() if images else ():
        if rule.over_images:
            found = [roles.find(with_derived(each, config).rois, name) for each in cases]
            whole = evolve(union(case.ct.grid, found), name=name, derived=True)
            cases = [evolve(each, rois=[*each.rois, whole]) for each in cases]
    return cases[0], [evolve(image, case=each) for image, each in zip(images, cases[1:], strict=True)]


def with_image(scene: Scene, image: Image, own: Scene) -> Scene:
    """A scene with one more image, once that is found to fit. A structure that the image lacks is the reference's."""
    for label in scene.targets if image.match else ():
        before, after = scene.structures[label], own.structures[label]
        require(
            1 / MOST_GROWTH < after.volume_cc / before.volume_cc < MOST_GROWTH
            or before.name in str(image.match["own_contours"]).split(", "),
            f"The registration of the {image.name} failed: the volume of '{before.name}' jumps from "
            f"{before.volume_cc:.1f} to {after.volume_cc:.1f} cc. Draw it on that image.",
        )
    structures = {label: own.structures.get(label, structure) for label, structure in scene.structures.items()}
    bare = evolve(own.case, rois=[Roi(roi.name, None) for roi in own.case.rois])  # their shapes are in `structures`
    coarse = tuple(each.interpolated(each.grid.respaced(KEPT_MM)) for each in image.moved_mm)
    image, own = (
        evolve(image, case=bare, moved_mm=coarse),
        evolve(own, case=bare, structures=structures, levels=scene.levels),
    )
    return evolve(scene, others={**scene.others, image.name: (image, own)})


def furthest_apart(scene: Scene) -> list[str]:
    """The two images between which the target moves most."""
    centres = {name: _centre_mm(own) for name, own in scene.every.items() if not name or scene.others[name][0].match}
    return list(max(product(centres, repeat=2), key=lambda pair: math.dist(centres[pair[0]], centres[pair[1]])))


def _centre_mm(scene: Scene) -> Array:
    return np.asarray(np.average(scene.grid.points(scene.target.voxels), 0, scene.target.coverage))
