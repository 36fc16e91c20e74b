"""The `steadybeam` command. Each command imports what it needs when it runs, so that help is instant."""

import atexit
import ctypes
import gc
import sys
from time import perf_counter

STARTED = perf_counter()
# glibc's M_ARENA_MAX, M_MMAP_MAX and M_TRIM_THRESHOLD: freed arrays are used again, as fresh pages are slow.
MALLOC = {-8: 1, -4: 0, -1: 1 << 30}


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and little garbage
    atexit.register(gc.freeze)  # nor need any be looked for on the way out
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        list(map(mallopt, MALLOC, MALLOC.values(), strict=True))
    from steadybeam.adapters.cli.app import run

    run()
