"""Folders that grow as long work goes on, so that it can be taken up again. Each file changes in one step."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from attrs import Attribute, asdict

from steadybeam.adapters.disk.output import check_free, check_unused, resolved, writing
from steadybeam.adapters.disk.staging import RUN_LOCK, clear_stale, locked, staged_in
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.machine import Machine

VERSION = 1


@contextmanager
def claimed(state: Path) -> Iterator[None]:
    """Keep the folder of a state file to this run. It must hold that file already, or else be new or empty."""
    folder = state.parent
    with ExitStack() as stack:
        with writing(folder):
            if not folder.is_dir():
                check_free(folder)
                resolved(folder).mkdir(parents=True, exist_ok=True)
            elif not state.exists():
                check_unused(folder, RUN_LOCK, state.name)
            try:
                stack.enter_context(locked(folder / RUN_LOCK))
            except TimeoutError:
                cure = "Wait until it ends, or choose another --out."
                raise SteadybeamError(f"Another run is working in '{folder}'. {cure}") from None
        clear_stale(folder)
        yield


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write, which takes the place of `path` when the block ends well."""
    cure = "Earlier work is intact: put that right, and run the same command again."
    with writing(path, cure), staged_in(path.parent) as staged:
        yield staged
        staged.replace(path)


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    with replacing(path) as staged:
        staged.write_text(json.dumps({**state, "version": VERSION}, indent=1) + "\n", "utf-8")


def read_state(path: Path, command: str, *keys: str) -> dict[str, Any]:
    require(path.is_file(), f"'{path.parent}' holds no {path.name}. Give a folder that 'steadybeam {command}' wrote.")
    return read_keys(path, *keys)


def read_keys(path: Path, *keys: str, versioned: bool = True) -> dict[str, Any]:
    try:
        state = json.loads(path.read_bytes())
        require(not versioned or state["version"] <= VERSION, f"'{path}' is from a newer version. Upgrade steadybeam.")
        return {key: state[key] for key in keys}
    except (ValueError, KeyError, TypeError) as error:
        raise SteadybeamError(f"'{path}' is damaged. Restore it, or move its folder away and run again.") from error


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode(errors="replace") if isinstance(content, str) else content).hexdigest()[:16]


def fingerprints(machine: Machine, calibration: Calibration) -> dict[str, Any]:
    """What is recorded beside a config: its models, and that the number of threads decides no result."""
    return {"machine": _fingerprint(machine), "calibration": _fingerprint(calibration), "threads": None}


def begun(path: Path, settings: Mapping[str, Any], cure: str = "Use the same, or another --out.") -> bool:
    """Whether a state file shows work that was begun with these settings. Work with others is an error."""
    if not path.exists():
        return False
    now, before = json.loads(json.dumps(settings)), read_keys(path, "settings")["settings"]
    before = _with_later_settings(before, now) if "preset" in before else before
    changed = ", ".join(sorted(key for key in {*before, *now} if before.get(key) != now.get(key)))
    why = f"'{path.parent}' was begun with other settings ({changed}), and results are never mixed."
    require(not changed, f"{why} {cure}")
    return True


def _with_later_settings(config: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """A config that an earlier release recorded, with the settings that came later. 0.1.0 ignored 8 mm by default."""

    def completed(old: Any, new: Any) -> Any:
        if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            return list(map(completed, old, new, strict=True))
        both = isinstance(old, dict) and isinstance(new, dict)
        return new | {key: completed(value, new.get(key)) for key, value in old.items()} if both else old

    overrides = {name: {"off": False, **override} for name, override in config["overrides"].items()}
    by_default = "couch" not in config and config["ignored_wet_mm"] == 8 and now["ignored_wet_mm"] is None
    tables = {"beams", "spots", "accuracy", "prescription", "scenarios", "recomputed in"}
    grown = {key: completed(config[key], now.get(key)) for key in tables & config.keys()}
    if "denoise" not in config["accuracy"] and config["accuracy"]["other_percent"] == 1:  # 0.1.0's default
        grown["accuracy"]["other_percent"] = now["accuracy"]["other_percent"]
    return {**now, **config, **grown, "overrides": overrides, **({"ignored_wet_mm": None} if by_default else {})}


def _fingerprint(value: Machine | Calibration) -> str:
    """A calibration's name is its file's, which may change. A limit that 0.1.0 lacked counts only where it is set."""

    def counts(field: Attribute[Any], stated: Any) -> bool:
        if field.name in ("field_mm", "shifter_offset_mm", "shifter_per_layer", "support_id", "host_name"):
            return bool(stated != field.default) and not value.generic
        return isinstance(value, Machine) or field.name != "name"

    content = asdict(value, filter=counts)
    return digest(json.dumps(content, default=lambda array: array.tolist()))
