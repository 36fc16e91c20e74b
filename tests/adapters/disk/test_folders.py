"""Outputs are tried first, belong to one run at a time, and outlive a killed one."""

import errno
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from steadybeam.adapters.api import batch, training
from steadybeam.adapters.disk.output import check_free, new_file, new_folder
from steadybeam.adapters.disk.resumable import claimed
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.cohort import Cohort

OTHER_RUN = """
import sys
from pathlib import Path
from steadybeam.adapters.disk.output import new_folder
from steadybeam.adapters.disk.resumable import claimed, replacing

with {} as staged:
    {}
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def other_run(folder, writer, writes):
    """A process that stops in the middle of writing, and is killed when the block ends."""
    command = [sys.executable, "-c", OTHER_RUN.format(writer, writes)]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            process.kill()


def held(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def refusing(number):
    def refuse(*_, **__):
        raise OSError(number, errno.errorcode[number])

    return refuse


@pytest.mark.parametrize("out", ["taken/out.png", "taken/deeper/out.png", f"new/{'n' * 300}.png"], ids=range(3))
@pytest.mark.parametrize(
    "command",
    [
        "demo --out",
        "plan absent --out",
        "predict absent --out",
        "reproduce --out",
        "matrad absent.mat --out",
        "cohort --simulate 1 --out",
        "batch patients --out",
        "raystation script --out",
        "of fit absent.csv --out",
        "gamma absent.dcm absent.dcm --map",
    ],
)
def test_an_output_that_cannot_be_written_is_the_first_error(cli, tmp_path, monkeypatch, command, out):
    monkeypatch.chdir(tmp_path)
    Path("patients/A").mkdir(parents=True)
    Path("taken").touch()
    code, _, error = cli(*command.split(), out)
    assert code == 2 and "Error: Cannot write" in error and ".partial" not in error
    assert held(tmp_path) == ["patients", "patients/A", "taken"]


@pytest.mark.parametrize(("call", "fault"), [("mkdir", "EROFS"), ("mkdir", "EACCES"), ("write_text", "ENOSPC")])
@pytest.mark.parametrize("out", ["", "new/out"])
def test_a_disk_that_refuses_is_found_by_trying(tmp_path, monkeypatch, call, fault, out):
    check_free(tmp_path / out)
    monkeypatch.setattr(Path, call, refusing(getattr(errno, fault)))
    with pytest.raises(SteadybeamError, match=f"Cannot write .*{fault}"):
        check_free(tmp_path / out)
    assert not held(tmp_path)


def test_an_empty_folder_is_no_place_for_a_file(tmp_path):
    with pytest.raises(SteadybeamError, match="a file is wanted"):
        check_free(tmp_path, file=True)


def test_a_folder_that_cannot_be_replaced_is_filled(tmp_path, monkeypatch):
    (tmp_path / "mounted").mkdir()
    with new_folder(tmp_path / "mounted") as staging:
        (staging / "result").touch()
        monkeypatch.setattr(Path, "rmdir", refusing(errno.EBUSY))
    assert held(tmp_path) == ["mounted", "mounted/result"]


def test_a_file_system_without_locks_is_written_and_not_cleared(tmp_path, monkeypatch):
    (tmp_path / ".0123abcd.partial").touch()
    monkeypatch.setattr("filelock.FileLock.acquire", refusing(errno.ENOLCK))
    with new_file(tmp_path / "result") as path:
        path.touch()
    assert held(tmp_path) == [".0123abcd.partial", "result"]


def test_only_what_a_dead_run_of_ours_left_is_cleared(tmp_path):
    (tmp_path / ".thesis.partial").mkdir()
    with other_run(tmp_path, "new_folder(Path('first'))", "(staged / 'RD.dcm').touch()"):
        before = held(tmp_path)
        (tmp_path / ".0123abcd.partial").touch()  # with no lock, as 0.1.0 left them
        check_free(tmp_path / "second")
        assert held(tmp_path) == before and any(name.endswith("RD.dcm") for name in before)
    check_free(tmp_path / "second")
    assert held(tmp_path) == [".thesis.partial"]


def test_a_second_run_is_refused_until_the_first_is_killed(tmp_path):
    out = tmp_path / "out"
    (tmp_path / "patients/A").mkdir(parents=True)
    runs = (
        lambda: batch.batch(tmp_path / "patients", out, workers=1),
        lambda: training.cohort(1, out, workers=1),
        lambda: training.train(Cohort([]), out=out),
    )
    with other_run(tmp_path, "claimed(Path('out/batch.json')), replacing(Path('out/key.csv'))", "staged.touch()"):
        before = held(out)
        for run in runs:
            with pytest.raises(SteadybeamError, match="Another run is working"):
                run()
        assert held(out) == before
    assert "no CT" in runs[0]().outcomes[0].error
    assert held(out) == ["batch.json", "key.csv", "patients.csv", "report.html"]


def test_a_batch_keeps_its_folder_while_it_plans(tmp_path):
    def finished(*_):
        with claimed(tmp_path / "out/batch.json"):
            pass

    (tmp_path / "patients/A").mkdir(parents=True)
    with pytest.raises(SteadybeamError, match="Another run is working"):
        batch.batch(tmp_path / "patients", tmp_path / "out", workers=1, finished=finished)
