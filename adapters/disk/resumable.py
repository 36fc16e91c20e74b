"""Folders that grow as long work goes on, so that it can be taken up again. Each file changes in one step."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from steadybeam.adapters.disk.output import check_free, check_unused, resolved, writing
from steadybeam.adapters.disk.staging import RUN_LOCK, clear_stale, locked, staged_in
from steadybeam.core.errors import SteadybeamError, require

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
    return read_keys(path, *keys)


def read_keys(path: Path, *keys: str, versioned: bool = True) -> dict[str, Any]:
    try:
        state = json.loads(path.read_bytes())
        require(not versioned or state["version"] <= VERSION, f"'{path}' is from a newer version. Upgrade steadybeam.")
        return {key: state[key] for key in keys}
    except (ValueError, KeyError, TypeError) as error:
        raise SteadybeamError(f"'{path}' is damaged. Restore it, or move its folder away and run again.") from error
