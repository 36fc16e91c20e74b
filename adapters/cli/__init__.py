"""The `steadybeam` command. Each command imports what it needs when it runs, so that help is instant."""

import atexit
import gc
from time import perf_counter

STARTED = perf_counter()


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and little garbage
    atexit.register(gc.freeze)  # nor need any be looked for on the way out
    from steadybeam.adapters.cli.app import run

    run()
