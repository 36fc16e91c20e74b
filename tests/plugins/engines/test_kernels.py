"""Compiled kernels stay inside their memory, and never run from a stale cache."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

STRAINED = Path(__file__).with_name("strained.py")
# glibc gives each large block its own pages and scribbles on what is freed, and Python guards its own blocks.
CHECKED = {
    "NUMBA_BOUNDSCHECK": "1",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": "4096",
    "MALLOC_PERTURB_": "165",
    "PYTHONMALLOC": "malloc_debug",
    "PYTHONPATH": str(STRAINED.parents[2]),
}


def python(*arguments, cwd=None, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, cwd=cwd, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_checking_allocator_and_bounds_checks_find_nothing():
    usual = runpy.run_path(str(STRAINED))["sums"]()
    assert min(usual) > 0 and json.loads(python(STRAINED, **CHECKED)) == pytest.approx(usual, rel=0.05)


@pytest.fixture
def package(tmp_path):
    """A kernel that takes a constant from another file, and a call that prints its value and its cache hits."""
    folder = tmp_path / "physics"
    folder.mkdir()
    (folder / "__init__.py").write_text("")
    (folder / "constants.py").write_text("FACTOR = 2")
    (folder / "kernels.py").write_text(
        "from physics.constants import FACTOR\nfrom steadybeam.core.compute import kernel\n"
        "@kernel\ndef scaled(x): return FACTOR * x\n"
    )
    call = "from physics.kernels import scaled; print(scaled(5), len(scaled.stats.cache_hits))"
    return folder, lambda **environment: python("-B", "-c", call, cwd=tmp_path, **environment).split()


def test_an_edit_in_another_file_is_compiled_anew_and_the_old_code_is_cleared(package):
    folder, run = package
    assert [run(NUMBA_CACHE_DIR=""), run(NUMBA_CACHE_DIR="")] == [["10", "0"], ["10", "1"]]
    assert run(NUMBA_CACHE_DIR="", NUMBA_BOUNDSCHECK="1") == ["10", "0"]
    (folder / "constants.py").write_text("FACTOR = 3")
    assert run(NUMBA_CACHE_DIR="") == ["15", "0"] and len(list(folder.rglob("*.nbi"))) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache folder is set by XDG_CACHE_HOME only on Linux")
def test_with_nowhere_to_write_it_runs_uncached(package):
    folder, run = package
    (blocked := folder / "__pycache__").write_text("a file, in which no folder can be made")
    assert run(NUMBA_CACHE_DIR=str(blocked), XDG_CACHE_HOME=str(blocked), HOME=str(blocked)) == ["10", "0"]
