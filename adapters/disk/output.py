"""Writing that leaves a whole result or none, and never harms an earlier one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from steadybeam.adapters.disk.staging import RUN_LOCK, STAGED, clear_stale, staged_in
from steadybeam.core.errors import SteadybeamError, require

ELSEWHERE = "Choose another place, or put that right. Nothing was saved."


def check_free(path: Path, *, file: bool = False) -> None:
    """Try an output before long work: a new or empty folder, or with `file` a new file. It leaves nothing behind."""
    with writing(path):
        check_unused(path, file=file)
        path = resolved(path)
        nearest = next((place for place in (path, *path.parents) if os.path.lexists(place)), path)
        require(nearest.is_dir(), f"Cannot write '{path}': '{nearest}' is not a folder. {ELSEWHERE}")
        for folder in {nearest, _staging_folder(path) if nearest == path else nearest}:
            _tidy(folder)
            with staged_in(folder) as trial:  # the missing folders are made in here, where no other run needs them
                (inner := trial / path.relative_to(nearest)).mkdir(parents=True)
                (inner / "trial").write_text("A full disk refuses this.")


def check_unused(path: Path, *ignored: str, file: bool = False) -> None:
    """Refuses a name that is taken, unless by a folder with nothing in it but what is staged or `ignored`."""
    if file:
        what = " and is a folder, where a file is wanted" if path.is_dir() else ""
        require(not os.path.lexists(path), f"'{path}' already exists{what}. Choose another name, or move it away.")
    held = (item.name for item in path.iterdir() if not STAGED.fullmatch(item.name)) if path.is_dir() else ()
    is_free = not path.exists() or (path.is_dir() and all(name in ignored for name in held))
    require(is_free, f"'{path}' already exists and is not empty. Choose another --out, or move it away.")


def resolved(path: Path | str) -> Path:
    """As `Path.resolve`, but a loop of links is left for `check_free` to name."""
    return Path(os.path.realpath(path))


@contextmanager
def writing(path: Path, cure: str = ELSEWHERE) -> Iterator[None]:
    """Turns the system's refusals into an error that names the output, and not its hidden stand-in."""
    try:
        yield
    except OSError as error:
        raise SteadybeamError(f"Cannot write '{path}': {error.strerror or error}. {cure}") from error


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to write into, which becomes `path` in one step when the block ends well."""
    path = resolved(path)
    with _staged(path, file=False) as staging:
        yield staging
        check_unused(path)
        if staging.parent != path:
            with suppress(OSError):
                path.rmdir()
        if path.exists():  # it cannot be replaced, so the files move in one by one
            for item in list(staging.iterdir()):
                shutil.move(item, path / item.name)
        else:
            staging.rename(path)


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """A hidden file to write, which becomes `path` in one step when the block ends well."""
    with _staged(path, file=True) as staging:
        yield staging / path.name
        check_unused(path, file=True)
        (staging / path.name).rename(path)


@contextmanager
def _staged(path: Path, file: bool) -> Iterator[Path]:
    check_free(path, file=file)
    with writing(path), staged_in(_staging_folder(path)) as staging:
        staging.mkdir()
        yield staging


def _staging_folder(path: Path) -> Path:
    """Beside the output, unless that is a folder which has to stay."""
    stays = path.is_dir() and (path == Path.cwd() or os.path.ismount(path) or not os.access(path.parent, os.W_OK))
    return path if stays else path.parent


def _tidy(folder: Path) -> None:
    """A resumable run clears its own folder as it starts: its workers may not see each other's locks."""
    if not (folder / RUN_LOCK).exists():
        clear_stale(folder)
