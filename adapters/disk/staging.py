"""Hidden places to write into, and the locks that tell a live run's from those that a killed run left."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

STAGED = re.compile(r"(\.[0-9a-f]{8}\.partial)(\.lock)?")
RUN_LOCK = ".steadybeam.lock"  # in a folder for as long as a resumable run works there
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # what a file system without them answers
SWEEP_S = 10.0  # the longest that a writer waits for a lock that `clear_stale` is trying


@contextmanager
def locked(path: Path, wait_s: float = 0) -> Iterator[bool]:
    """Hold a lock that ends with the process, however that ends. Yields false on a file system that has no locks.

    Raises TimeoutError if another holds it.
    """
    from filelock import FileLock

    lock = FileLock(path)
    try:
        lock.acquire(wait_s)
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
    try:
        yield lock.is_locked
    finally:
        if os.name == "nt":  # it cannot remove an open file; elsewhere, releasing first could remove the next holder's
            lock.release()
        _remove(path)
        lock.release()


@contextmanager
def staged_in(folder: Path) -> Iterator[Path]:
    """A hidden name for a file or a folder. What still has that name when the block ends is removed."""
    path = folder / f".{secrets.token_hex(4)}.partial"
    folder.mkdir(parents=True, exist_ok=True)
    with locked(_lock_of(path), SWEEP_S):
        try:
            yield path
        finally:
            _remove(path)


def clear_stale(folder: Path) -> None:
    """Remove what killed runs had staged in a folder, as far as that is allowed."""
    with suppress(OSError):
        for name in {found[1] for item in folder.iterdir() if (found := STAGED.fullmatch(item.name))}:
            with suppress(OSError), locked(_lock_of(folder / name)) as is_stale:
                if is_stale:
                    _remove(folder / name)


def _lock_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
