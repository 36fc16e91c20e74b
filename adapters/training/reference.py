"""Doses to mimic, as RT Dose files: those that `predict` writes, or another program's."""

from pathlib import Path

import numpy as np

from steadybeam.adapters.dicom import write_dose
from steadybeam.adapters.dicom.dose import read_course_dose
from steadybeam.adapters.disk.output import new_folder
from steadybeam.adapters.disk.resumable import read_state, write_state
from steadybeam.adapters.files.tables import read_table, write_table
from steadybeam.core.contracts.config import Config
from steadybeam.core.errors import require
from steadybeam.core.patient import roles
from steadybeam.core.patient.regions import irradiated
from steadybeam.core.values.case import Case
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.grid import Grid, Volume
from steadybeam.core.values.results import Prediction, ScenarioDoses, coarsened
from steadybeam.core.values.scenarios import Scenario

TABLE, ABOUT = "scenarios.csv", "prediction.json"
ERRORS = {
    **{f"shift_{axis}_mm": (f"shift {axis}", f"{axis} shift", axis, f"d{axis}") for axis in "xyz"},
    "density_percent": ("density", "density error"),
}
SAME = 0.1  # mm or per cent: a typed 2.9 is a diagonal's 2.887
PRESCRIBED_WITHIN = 0.1
AROUND_MM = 25.0


def save_prediction(prediction: Prediction, case: Case, folder: Path | str) -> None:
    """`RD.dcm` for the nominal scenario, `RD_NN.dcm` for the others, and a table that says which is which."""
    doses, rows = prediction.doses, []
    with new_folder(Path(folder)) as staging:
        for number, scenario in enumerate(doses.scenarios):
            name = f"RD_{number:02d}.dcm" if number else "RD.dcm"
            dose = Dose(doses.grid, doses.volume(number).values, course=True, effective=True)
            write_dose(staging / name, dose, case, "", comment=f"Predicted: {scenario.label}")
            rows.append([name, *np.round([*scenario.shift_mm, scenario.density_percent], 3).tolist()])
        write_table(staging / TABLE, ["file", *ERRORS], rows)
        about = {"source": prediction.source, "notes": prediction.notes, "simulated": case.simulated}
        write_state(staging / ABOUT, about)


def read_reference(path: Path | str, config: Config, case: Case) -> Prediction:
    """Doses to mimic: a folder with a `scenarios.csv`, such a table of any name, or one RT Dose for all."""
    path, scenarios = Path(path), config.scenarios.scenarios()
    require(path.exists(), f"There are no reference doses at '{path}'. Give an RT Dose, or a folder with {TABLE}.")
    source, notes = "reference doses from RT Dose files", []
    if (path / ABOUT).is_file():
        about = read_state(path / ABOUT, "predict", "source", "notes")
        source, notes = f"{source}, predicted by {about['source']}", list(about["notes"])
    if path.is_dir() or path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx"):
        files = _files(path / TABLE if path.is_dir() else path, scenarios)
    else:
        files = [path] * len(scenarios)
        notes += ["One reference dose is mimicked in every scenario."] * (len(scenarios) > 1)

    def read(path: Path) -> Volume:
        dose, remarks = read_course_dose(path, case, config.prescription.rbe, config.prescription.fractions)
        notes.extend(remarks)
        return dose.volume

    nominal = read(files[0])
    box = _box(nominal, _check_target(nominal, config, case), len(scenarios))
    gy = np.empty((len(scenarios), *box.shape), np.float32)
    for number, file in enumerate(files):
        dose = nominal if file == files[0] else read(file)
        low, high = (box.bounds_mm - dose.grid.bounds_mm) / box.spacing_mm
        require(low.min() > -1 and high.max() < 1, f"'{file}' covers less than the nominal dose. Export on one grid.")
        gy[number] = dose.within(box).values
    return Prediction(ScenarioDoses(box, scenarios, gy), source, tuple(dict.fromkeys(notes)))


def _files(path: Path, scenarios: tuple[Scenario, ...]) -> list[Path]:
    """For each scenario. Rows for other scenarios are passed over."""
    table = read_table(path, {"file": ("file name", "dose", "rt dose", "path"), **ERRORS})
    for name in ERRORS:
        known = table.unit(name) in ("", "mm", "%", "percent")
        require(known, f"'{path}': give shifts in mm and density errors in per cent.")
    errors, names, files = np.column_stack([table.numbers(name) for name in ERRORS]), table.text("file"), []
    for scenario in scenarios:
        off = np.abs(errors - [*scenario.shift_mm, scenario.density_percent]).max(1)
        found = {names[row] for row in np.flatnonzero((off == off.min()) & (off <= SAME))}
        require(
            len(found) == 1,
            f"'{path}' has {len(found) or 'no'} doses for the scenario '{scenario.label}'. Give it one row, or set "
            "`scenarios` to those in the table.",
        )
        files.append(path.parent / found.pop().replace("\\", "/"))
        require(files[-1].is_file(), f"'{path}' names '{files[-1]}', which is not there. Correct the table.")
    return files


def _check_target(nominal: Volume, config: Config, case: Case) -> Grid:
    """Returns a box around the CTV."""
    assigned = roles.assign(case.rois, config.rois, config.naming)
    parts = [roi.coverage for roi in roles.target_of(assigned, case.rois, config.naming) if roi.coverage]
    points_mm = np.vstack([part.grid.points(np.flatnonzero(part.values >= part.values.max() / 2)) for part in parts])
    low, high = nominal.grid.bounds_mm
    holds_all = ((points_mm >= low) & (points_mm <= high)).all()
    require(holds_all, "The reference dose's grid does not hold the whole CTV. Export a larger one.")
    median_gy, wanted_gy = float(np.median(nominal.at(points_mm))), config.prescription.dose_gy
    require(
        abs(median_gy / wanted_gy - 1) <= PRESCRIBED_WITHIN,
        f"The reference gives the CTV {median_gy:.1f} Gy(RBE), and the prescription is {wanted_gy:g}. Set "
        "--prescription and --fractions to match, or check --roi ctv=NAME.",
    )
    return nominal.grid.covering([points_mm.min(0), points_mm.max(0)])


def _box(nominal: Volume, target: Grid, scenarios: int) -> Grid:
    """Around the target and all that gets dose."""
    box = irradiated(nominal, 0.02, AROUND_MM, target)
    kept = coarsened(box, scenarios)  # whose last voxels reach beyond the doses
    return box if kept is box else kept.part((0, 0, 0), np.maximum(np.array(kept.shape) - 1, 1))
