"""What a DICOM file or folder holds, as plain values. The patient's name and identifiers are left out."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from steadybeam.adapters.api import DEFAULT_PRESET
from steadybeam.adapters.dicom.case import assemble, by_series, with_its_ct
from steadybeam.adapters.dicom.datasets import CT, DOSE, PLAN, STRUCTURES, File, Folder, items, open_file, scan, text
from steadybeam.adapters.dicom.dose import StoredDose, read_stored_dose
from steadybeam.adapters.dicom.plan import is_setup, read_plan
from steadybeam.adapters.dicom.structures import drawings
from steadybeam.adapters.files.summary import beam_figures
from steadybeam.core.contracts.config import configure
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.patient import roles
from steadybeam.core.values.case import Case, Roi
from steadybeam.core.values.grid import Grid
from steadybeam.core.values.plan import Beam, Plan

FORMAT_VERSION = 1
Facts = dict[str, Any]
_NO_POSITION = (
    "The CT has no PatientPosition, so `plan` cannot place beams. Export it with that attribute. "
    "`dose` and `evaluate` take the position from the plan."
)


def inspect(source: Path | str | Case | Plan) -> Facts:
    """What `steadybeam inspect --json` prints, for a file, a folder, or a case or plan in memory.

    A damaged file is an error. In a folder it is one of the `problems`, so that the rest can still be seen.
    """
    if isinstance(source, Case):
        facts = {"kind": "case", **_case(source)}
    elif isinstance(source, Plan):
        facts = {"kind": PLAN, **_plan(source)}
    else:
        facts = _folder(Path(source)) if Path(source).is_dir() else _file(open_file(Path(source)))
    return {"version": FORMAT_VERSION, **facts}


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except SteadybeamError as error:
        problems.append(str(error))


def _folder(path: Path) -> Facts:
    found = scan(path)
    damaged = " ".join(found.damaged[:3])
    require(found.files, f"'{path}' holds no DICOM files. Give the folder that was exported. {damaged}")
    facts: Facts = {"kind": "folder", "files": dict(Counter(file.kind for file in found.files)), "series": []}
    problems = list(found.damaged)
    with _noting(problems):
        facts["series"] = [{"files": len(files), **_file(files[0])} for files in by_series(found.of(CT)).values()]
        if (completed := with_its_ct(path, found)).of(CT):
            problems += completed.damaged
            facts |= _case(assemble(Folder(completed.files, ())))
    for key, kind in {"structure_sets": STRUCTURES, "plans": PLAN, "doses": DOSE}.items():
        facts[key] = []
        for file in found.distinct(kind):
            with _noting(problems):
                facts[key].append(_file(file))
    return facts | {"problems": list(dict.fromkeys(problems + facts.get("problems", [])))}


def _file(file: File) -> Facts:
    readers: dict[str, Callable[[File], Facts]] = {
        CT: _image,
        STRUCTURES: _structure_set,
        PLAN: _plan_file,
        DOSE: lambda file: _dose(read_stored_dose(file.path)),
    }
    return {"kind": file.kind, "path": str(file.path), **(readers[file.kind](file) if file.kind in readers else {})}


def _case(case: Case) -> Facts:
    problems = [] if case.position else [_NO_POSITION]
    assigned: dict[str, list[Roi]] = {}
    with _noting(problems):
        naming = configure(Registry.discover(), default=DEFAULT_PRESET).naming
        assigned = roles.assign(case.rois, {}, naming, ask=False)
        roles.target_of(roles.assign(case.rois, {}, naming), case.rois, naming)
    return {
        "ct": _grid(case.ct.grid) | {"hu": [float(case.ct.values.min()), float(case.ct.values.max())]},
        "position": case.position,
        "frame_of_reference": case.frame_of_reference,
        "simulated": case.simulated,
        "rois": [_roi(roi) | {"volume_cc": round(roi.volume_cc, 3)} for roi in case.rois],
        "roles": {role: found[0].name for role, found in assigned.items()},
        "notes": list(case.notes),
        "problems": problems,
    }


def _grid(grid: Grid) -> Facts:
    return {"shape": list(grid.shape), "spacing_mm": list(grid.spacing_mm), "origin_mm": list(grid.origin_mm)}


def _roi(roi: Roi) -> Facts:
    material = {"spr": roi.spr, "density_g_cc": roi.density_g_cc, "electron_density": roi.electron_density}
    return {"name": roi.name, "type": roi.kind, **material}


def _image(file: File) -> Facts:
    keywords = {"series": "SeriesNumber", "position": "PatientPosition", "frame_of_reference": "FrameOfReferenceUID"}
    with file.reading() as data:
        return {key: text(data, keyword) for key, keyword in keywords.items()}


def _structure_set(file: File) -> Facts:
    with file.reading() as data:
        return {"rois": [_roi(drawn.roi) | {"contours": len(drawn.contours)} for drawn in drawings(data)]}


def _plan_file(file: File) -> Facts:
    with file.reading() as data:
        setups, approval = sum(map(is_setup, items(data, "IonBeamSequence"))), text(data, "ApprovalStatus")
    return _plan(read_plan(file.path)) | {"setup_beams": setups, "approval": approval}


def _plan(plan: Plan) -> Facts:
    return {
        "machine": plan.machine_name,
        "calibration": plan.calibration_name or None,
        "fractions": plan.fractions,
        "prescription_gy": plan.prescription_gy,
        "position": plan.position,
        "frame_of_reference": plan.frame_of_reference,
        "beams": [_beam(beam) for beam in plan.beams],
    }


def _beam(beam: Beam) -> Facts:
    return {
        **beam_figures(beam),
        "name": beam.name,
        "isocentre_mm": list(beam.isocentre_mm),
        "spots": sum(int((layer.meterset > 0).sum()) for layer in beam.layers),
        "unit": beam.unit,
        "energies_mev": [float(layer.energy_mev) for layer in beam.layers],
        "range_shifters": sorted({layer.shifter.id for layer in beam.layers if layer.shifter}),
        "unmodelled": list(beam.unmodelled),
    }


def _dose(dose: StoredDose) -> Facts:
    return {
        "units": dose.units,
        "type": dose.dose_type,
        "summation": dose.summation,
        "maximum": float(dose.volume.values.max()),
        "frame_of_reference": dose.frame_of_reference,
        "comment": dose.comment,
        **_grid(dose.volume.grid),
    }
