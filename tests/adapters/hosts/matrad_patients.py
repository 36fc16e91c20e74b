"""Plain [x, y, z] arrays as matRad and pyRadPlan hold a patient."""

import numpy as np

TYPES = {"CTV": "TARGET", "EXTERNAL": "EXTERNAL"}


def cell(*items):
    made = np.empty((1, len(items)), object)
    for column, item in enumerate(items):
        made[0, column] = item
    return made


def matrad_variables(hu, spacing_mm, origin_mm, masks, kinds):
    def indices(mask):
        return np.flatnonzero(mask.transpose(1, 0, 2).ravel("F"))[:, None] + 1.0

    ct = {"cubeHU": cell(hu.transpose(1, 0, 2).astype(float)), "resolution": dict(zip("xyz", spacing_mm, strict=True))}
    ct |= {name: origin_mm[axis] + spacing_mm[axis] * np.arange(hu.shape[axis]) for axis, name in enumerate("xyz")}
    rows = [
        cell(number, name, TYPES.get(kinds[name], "OAR"), cell(indices(mask)), 0, [])
        for number, (name, mask) in enumerate(masks.items())
    ]
    return {"ct": ct, "cst": np.vstack(rows)}


def pyradplan_patient(hu, spacing_mm, origin_mm, masks, kinds, mirrored=False):
    """`mirrored` stores x and z backwards, as a feet-first series may come."""
    import SimpleITK as sitk
    from pyRadPlan.cst import StructureSet, create_voi
    from pyRadPlan.ct import create_ct

    def image(array):
        made = sitk.GetImageFromArray(array.T)
        made.SetSpacing(spacing_mm.tolist())
        made.SetOrigin(origin_mm.tolist())
        return sitk.DICOMOrient(made, "RPI") if mirrored else made

    ct = create_ct(cube_hu=image(hu))
    vois = [
        create_voi(name=name, voi_type=TYPES.get(kinds[name], "OAR"), ct_image=ct, mask=image(mask.astype("u1")))
        for name, mask in masks.items()
    ]
    return ct, StructureSet(ct_image=ct, vois=vois)
