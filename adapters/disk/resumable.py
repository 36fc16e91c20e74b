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
                raise SteadybeamError(
                    f"Another run is working in '{folder}'. Wait until it ends, or choose another --out."
                ) from None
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
    return read_keys(path, f"Restore it, or run 'steadybeam {command}' anew.", *keys)


def read_keys(path: Path, cure: str, *keys: str, versioned: bool = True) -> dict[str, Any]:
    try:
        state = json.loads(path.read_bytes())
        require(not versioned or state["version"] <= VERSION, f"'{path}' is from a newer version. Upgrade steadybeam.")
        return {key: state[key] for key in keys}
    except (ValueError, KeyError, TypeError) as error:
        raise SteadybeamError(f"'{path}' is damaged. {cure}") from error


def changes(before: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """The names of the settings that differ from those read from a state file."""
    now = json.loads(json.dumps(settings))
    if "ignored_wet_mm" in before and "couch" not in before:
        before = _from_first_release(before, now)
    return ", ".join(sorted(key for key in {*before, *now} if before.get(key) != now.get(key)))


def _from_first_release(config: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """A config that 0.1.0 recorded, with the settings that came later, and with its default for `ignored_wet_mm`."""
    overrides = {name: {**override, "off": False} for name, override in config.get("overrides", {}).items()}
    by_default = config["ignored_wet_mm"] == 8 and now.get("ignored_wet_mm") is None
    later = {key: now.get(key) for key in ("couch", "retries", *["ignored_wet_mm"] * by_default)}
    return {**config, **later, "overrides": overrides}


def begun(path: Path, command: str, settings: Mapping[str, Any]) -> bool:
    """Whether work with these settings was begun in a claimed folder. Work with others is an error."""
    if not path.exists():
        return False
    changed = changes(read_state(path, command, "settings")["settings"], settings)
    require(not changed, f"'{path.parent}' was begun with other settings ({changed}). Use the same, or another --out.")
    return True


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode(errors="replace") if isinstance(content, str) else content).hexdigest()[:16]


def fingerprint(value: Machine | Calibration) -> str:
    """A calibration's name is its file's, which may change. A limit that 0.1.0 lacked counts only where it is set."""

    def counts(field: "Attribute[Any]", stated: Any) -> bool:
        if field.name in ("field_mm", "shifter_offset_mm"):
            return bool(stated != field.default)
        return isinstance(value, Machine) or field.name != "name"

    content = asdict(value, filter=counts)
    return digest(json.dumps(content, default=lambda array: array.tolist()))
