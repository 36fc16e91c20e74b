"""CT calibrations from a table."""

from pathlib import Path

import numpy as np

from steadybeam.adapters.files.tables import read_table
from steadybeam.core.commissioning.checks import check_calibration
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.physics.generic import generic_calibration
from steadybeam.core.values.calibration import Calibration

COLUMNS = {
    "hu": ("CT number", "Hounsfield units", "Hounsfield unit", "Hounsfield", "CT value", "HU value"),
    "spr": ("stopping power ratio", "relative stopping power", "RSP", "RLSP"),
}


def load_calibration(source: str | Path | Calibration) -> Calibration:
    """`'generic'`, a CSV or xlsx file with columns `hu` and `spr`, or a calibration in memory."""
    if isinstance(source, str) and source.casefold() == "generic":
        return generic_calibration()
    calibration = source if isinstance(source, Calibration) else _read(Path(source))
    try:
        check_calibration(calibration)
    except SteadybeamError as error:
        raise SteadybeamError(f"Calibration '{calibration.name}': {error}") from error
    return calibration


def _read(path: Path) -> Calibration:
    require(path.is_file(), f"There is no calibration at '{path}'. Give a CSV with columns hu and spr, or 'generic'.")
    table = read_table(path, COLUMNS)
    hu, spr = np.unique(np.column_stack([table.numbers("hu"), table.numbers("spr")]), axis=0).T
    return Calibration(path.name, hu.copy(), spr.copy())
