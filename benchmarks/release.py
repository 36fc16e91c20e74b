"""Whole plans beside an earlier release's: `python benchmarks/release.py PROGRAM`, on two idle cores.

PROGRAM is that release's `steadybeam`. It rewrites that table of docs/speed.md.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import references as refs
from manual import publish, table
from peers import command
from sites import neck

from steadybeam.adapters.dicom import write_case

PELVIS = refs.DATA / "prostate-005", *(f"--roi={role}={roi}" for role, roi in refs.ROIS["prostate-005"].items())
LUNG = refs.DATA / "lung-113", "--preset=lung", "--target=GTV=60", "--target=GTVn=54"


def planned(*arguments, program=None):
    with tempfile.TemporaryDirectory() as out:
        return command("plan", *arguments, "--out", out, program=program)


def best(runs):
    """The quickest of three for each, as other work on a host only ever adds time. They take turns, to share it."""
    rounds = [{name: run() for name, run in runs.items()} for _ in range(3)]
    return {name: min(each[name] for each in rounds) for name in runs}


def row(name, two, one=None):
    """By Amdahl's law, two threads take (1 + serial share) / 2 of the time of one."""
    serial = (f"{one[0]:.1f} s", f"{200 * two[0] / one[0] - 100:.0f} %") if one else ("", "")
    return name, f"{two[0]:.1f} s", f"{two[1]:.1f} GiB", *serial


if __name__ == "__main__":
    for program in sys.argv[1], None:  # so that the kernels are compiled
        planned(*PELVIS, "--set=scenarios.list=[{}, {density_percent = 3}]", program=program)
    with tempfile.TemporaryDirectory() as folder:
        write_case(case := Path(folder, "hn-026"), neck("hn-026"))
        sites = {
            "`prostate-005`": PELVIS,
            "`hn-026`, by `head-neck`": (case, "--preset=head-neck"),
            "`lung-113`, by `lung`": LUNG,
        }
        runs = {(name, n): partial(planned, *given, f"--threads={n}") for name, given in sites.items() for n in (2, 1)}
        found = best({"before": partial(planned, *PELVIS, program=sys.argv[1])} | runs)
        with patch.dict(os.environ, NUMBA_CACHE_DIR=str(Path(folder, "kernels"))):
            first = planned(*PELVIS)
    rows = [row("`prostate-005`, by 0.1.0", found["before"])]
    rows += [row(name, found[name, 2], found[name, 1]) for name in sites]
    rows += [row("`prostate-005`, on the first run after an install", first)]
    header = "The whole `plan`, verified and written", "Two threads", "Peak memory", "One thread", "Serial share"
    publish("speed.md", "release", table(header, rows))
