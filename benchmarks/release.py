"""Whole plans beside an earlier release's: `python benchmarks/release.py PROGRAM`, on two idle cores.

PROGRAM is that release's `steadybeam`. It rewrites that table of docs/speed.md.
"""

import os
import sys
import tempfile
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


def best(*arguments, program=None):
    """The quickest of three runs, as other work on a host only ever adds time."""
    return min(planned(*arguments, program=program) for _ in range(3))


def row(name, *arguments):
    """By Amdahl's law, two threads take (1 + serial share) / 2 of the time of one."""
    (two_s, gib), (one_s, _) = (best(*arguments, f"--threads={count}") for count in (2, 1))
    return name, f"{two_s:.1f} s", f"{gib:.1f} GiB", f"{one_s:.1f} s", f"{200 * two_s / one_s - 100:.0f} %"


if __name__ == "__main__":
    for program in sys.argv[1], None:  # so that the kernels are compiled
        planned(*PELVIS, "--set=scenarios.list=[{}, {density_percent = 3}]", program=program)
    seconds, gib = best(*PELVIS, program=sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        write_case(case := Path(folder, "hn-026"), neck("hn-026"))
        with patch.dict(os.environ, NUMBA_CACHE_DIR=str(Path(folder, "kernels"))):
            first_s, first_gib = planned(*PELVIS)
        rows = [
            ("`prostate-005`, by 0.1.0", f"{seconds:.1f} s", f"{gib:.1f} GiB", "", ""),
            row("`prostate-005`", *PELVIS),
            ("The same, on the first run after an install", f"{first_s:.1f} s", f"{first_gib:.1f} GiB", "", ""),
        ]
        rows += [row("`hn-026`, by `head-neck`", case, "--preset=head-neck"), row("`lung-113`, by `lung`", *LUNG)]
    header = "The whole `plan`, verified and written", "Two threads", "Peak memory", "One thread", "Serial share"
    publish("speed.md", "release", table(header, rows))
