"""The folder that `train` writes: each network's best weights and checkpoint, the learning curves, and a report."""

from pathlib import Path
from typing import Any

from steadybeam.adapters.disk.resumable import read_state, replacing
from steadybeam.core.contracts.saved import load_arrays, save_arrays
from steadybeam.core.contracts.training import Checkpoint, Trained
from steadybeam.core.errors import require
from steadybeam.core.prediction.train import KINDS

STATE = "training.json"
CHECKPOINT, FORMAT = "training checkpoint", 1


def model_settings(path: Path | str) -> dict[str, Any]:
    """The settings that plan with the networks in a folder that `train` wrote, or with one of its files."""
    path = Path(path).resolve()
    require(path.exists(), f"There is no model at '{path}'. Give a folder that 'steadybeam train' wrote.")
    if path.is_file():
        kinds = [kind for kind in KINDS if kind in path.stem.casefold()]
        require(
            len(kinds) == 1,
            f"The name '{path.name}' does not say which network it holds. Use --set nominal_predictor.model=FILE or "
            "--set scenario_predictor.model=FILE.",
        )
        return {f"{kinds[0]}_predictor": {"model": str(path)}}
    state = read_state(path / STATE, "train", "predictors", "finished")
    require(state["finished"], f"Training in '{path}' is unfinished. Run the same 'steadybeam train' command again.")
    own = {kind: {"model": str(path / f"{kind}.safetensors")} for kind in state["finished"]}
    return {f"{kind}_predictor": state["predictors"][kind] | own.get(kind, {}) for kind in KINDS}


def save_epoch(folder: Path, kind: str, trained: Trained) -> None:
    with replacing(folder / f"{kind}.safetensors") as path:
        trained.best.save(path)
    if checkpoint := trained.checkpoint:
        with replacing(folder / f"{kind}.checkpoint") as path:
            save_arrays(path, CHECKPOINT, FORMAT, {"state": checkpoint.header}, checkpoint.arrays)


def read_checkpoint(folder: Path, kind: str) -> Checkpoint | None:
    if not (path := folder / f"{kind}.checkpoint").exists():
        return None
    header, arrays = load_arrays(path, CHECKPOINT, FORMAT)
    return Checkpoint(header["state"], arrays)
