import re

import pytest
from openpyxl import Workbook

from steadybeam.adapters.output_factors.tables import read_measurements, read_patient
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.reading import Reading

HEADER, ROW = ("range", "modulation", "field_size", "dose", "OF"), (25, 7, 6, 1.1, 1.27)


def patient(folder, columns, encoding="utf-8"):
    """Two fields. A tuple gives each its own cell."""
    columns = {"range": 25, "modulation": 7, "field_size": 6, "OF": 1.27} | columns
    rows = zip(*(cell if isinstance(cell, tuple) else (cell, cell) for cell in columns.values()), strict=True)
    (folder / "p.csv").write_text("\n".join(";".join(map(str, row)) for row in (columns, *rows)), encoding)
    return read_patient(folder / "p.csv")


def workbook(folder, rows, state="visible"):
    book = Workbook()
    second = book.create_sheet("2024")
    second.sheet_state = state
    for sheet, content in ((book.active, [HEADER, ROW]), (second, rows)):
        for row in content:
            sheet.append(row)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


@pytest.mark.parametrize(
    "heading", ["Meterset", "MU/fx", "Beam MU", "MU per fraction", "Beam meterset (MU)", "MUs", "Monitor Units [MU/fx]"]
)
def test_the_usual_headings_of_mu_are_read(tmp_path, heading):
    assert list(patient(tmp_path, {"dose": 1.1, heading: (500, 80)}).mu) == [500, 80]


@pytest.mark.parametrize("mu", [{}, {"mu": 79}])
@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("Total MU", 2400),
        ("mu.1", 79),
        ("DeliveredMU", "2400*"),
        ("Field (MU)", 500),
        ("Number of units", 500),
        ("Einheiten", "78,8"),
        ("Setting", ("", "500 MU")),
        ("", 500),
    ],
)
def test_numbers_that_could_be_mu_are_never_left_unread(tmp_path, mu, heading, cells):
    with pytest.raises(SteadybeamError, match=re.escape(f"column '{heading}") + ".*could be MU"):
        patient(tmp_path, {"dose": 1.1, **mu, heading: cells})


@pytest.mark.parametrize("mu", [{}, {"mu": 79}])
def test_other_columns_are_listed_and_do_no_harm(tmp_path, mu):
    others = {"Gantry": 90, "Offset (mm)": 50, "Rate (MU/min)": 100, "cGy/MU": 1, "n": (1, 2), "Note": "2 cm bolus"}
    others |= {"aperture_x": 6} | ({"Weight": 0.5, "predicted_mu": 78} if mu else {})
    found = patient(tmp_path, {"dose": 1.1, **mu, **others, "Empty": ""}).reading
    assert found == Reading(("range", "modulation", "field_size", "OF", "dose", *mu), tuple(others))


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("Dose (mGy)", 20),
        ("dose_mgy", 20),
        ("Dose [cGy(RBE)/fx]", 2),
        ("Dose (centigray)", 2),
        ("Dose (cCGE)", 2),
        ("Dose (GyE per fraction)", 0.02),
        ("Dose Gy(RBE)", 0.02),
    ],
)
def test_a_dose_is_in_its_headings_unit(tmp_path, heading, cell):
    assert list(patient(tmp_path, {heading: cell}).dose_gy) == [0.02, 0.02]


@pytest.mark.parametrize("unit", ["µGy", "dGy", "rad", "%", "Gy/min", "0.1 Gy"])
def test_an_unknown_unit_of_dose_is_refused(tmp_path, unit):
    with pytest.raises(SteadybeamError, match="gives the unit"):
        patient(tmp_path, {f"Dose ({unit})": 2})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "latin-1"])
@pytest.mark.parametrize("names", [("Jäger", "Jöger"), ("René", "Renè"), ("Weiß", "Weiss")])
def test_one_letter_tells_two_patients_apart(tmp_path, names, encoding):
    assert patient(tmp_path, {"dose": 1, "patient": names[0]}, encoding).patient == names[0]
    with pytest.raises(SteadybeamError, match="second patient"):
        patient(tmp_path, {"dose": 1, "patient": names}, encoding)


@pytest.mark.parametrize("state", ["visible", "hidden"])
@pytest.mark.parametrize(
    ("read", "rows", "message"),
    [
        (read_measurements, [(*HEADER[:4], "Output fact."), ROW], r"sheet '2024'.*'Output fact\.'"),
        (read_patient, [HEADER, ROW], "'2024'.*one sheet"),
        (read_patient, [ROW], "sheet '2024'.*could be fields"),
    ],
)
def test_rows_on_another_sheet_stop_the_run(tmp_path, state, read, rows, message):
    with pytest.raises(SteadybeamError, match=message):
        read(workbook(tmp_path, rows, state))


def test_a_sheet_of_notes_is_listed(tmp_path):
    path = workbook(tmp_path, [("Room", 2), ("Checked in", 2024)])
    assert read_measurements(path).reading.sheets_left == ("2024",)
    assert read_patient(path).reading.sheets_left == ("no. 2",)
