import shutil
from pathlib import Path

import pytest
from dicom.builders import Z, assert_plain, ct, dose, save, save_case, structure_set

from steadybeam.adapters.api.inspect import inspect
from steadybeam.adapters.dicom import datasets, read_case
from steadybeam.core.errors import SteadybeamError


@pytest.fixture
def patient(tmp_path):
    """A patient's folder in an archive, with a structure set in `study/rs` and another phase's CT beside that."""
    folder = tmp_path / "archive" / "patient"
    save(folder / "study" / "rs" / "rs.dcm", structure_set())
    save_case(folder / "study" / "phase", ct(Z[:3], SeriesInstanceUID="1.9", RescaleIntercept=0))
    return folder


@pytest.fixture
def opened(monkeypatch):
    paths, original = [], datasets._open
    monkeypatch.setattr(datasets, "_open", lambda path, *rest: paths.append(path) or original(path, *rest))
    return paths


@pytest.mark.parametrize("place", ["study/ct", "study", "study/CT/1.2.3/DICOM", "other study/ct"])
def test_the_named_series_is_found_around_the_structure_set(patient, place):
    save_case(patient / place, ct())
    case = read_case(patient / "study" / "rs" / "rs.dcm")
    assert_plain(case)
    assert (case.rois[0].volume_cc, case.notes) == (pytest.approx(1.08), ())


@pytest.mark.parametrize("given", ["rs.dcm", ".", "../rs", "../rs/rs.dcm"])
def test_a_relative_path_or_the_folder_will_do(patient, monkeypatch, given):
    save_case(patient / "study" / "ct", ct())
    monkeypatch.chdir(patient / "study" / "rs")
    assert_plain(read_case(Path(given)))


def test_inspect_finds_it_too(patient):
    save_case(patient / "study" / "ct", ct())
    assert inspect(patient / "study" / "rs")["ct"]["shape"] == [24, 16, 9]


def test_it_is_found_among_other_files(patient):
    folder = save_case(patient / "study" / "all", ct())
    for n in range(12):
        save(folder / f"dose{n}", dose(Z[:2]))
    assert_plain(read_case(patient / "study" / "rs"))


def test_parts_and_copies_make_one_series_and_rivals_are_refused(patient):
    save_case(patient / "study" / "b", ct(Z[4:]))
    shutil.copytree(save_case(patient / "study" / "a", ct(Z[:4])), patient / "study" / "copy")
    assert_plain(read_case(patient / "study" / "rs"))
    save_case(patient / "study" / "rival", ct(Z[:2]))
    with pytest.raises(SteadybeamError, match=r"holds no CT for its structure set, and both .*rival"):
        read_case(patient / "study" / "rs")


@pytest.mark.parametrize(
    ("place", "changes"), [("../far", {}), ("study/.hidden", {}), ("study/ct", {"PatientID": "Another"})]
)
def test_no_other_ct_is_taken_and_other_patients_are_only_glanced_at(patient, opened, place, changes):
    folder = save_case(patient / place, ct(**changes)).resolve()
    with pytest.raises(SteadybeamError, match="holds no CT, and the folders around it none"):
        read_case(patient / "study" / "rs")
    assert sum(path.parent == folder for path in opened) == len(changes)


def test_nothing_else_is_opened_when_a_ct_lies_beside_the_structure_set(patient, opened):
    own = save_case(patient / "study" / "rs", ct(SeriesInstanceUID="1.8"))
    assert_plain(read_case(own / "rs.dcm"))
    assert {path.parent for path in opened} == {own}
