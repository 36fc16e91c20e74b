from datetime import datetime

import numpy as np
import pytest
from openpyxl import Workbook

from steadybeam.adapters.output_factors.tables import read_measurements, read_patient
from steadybeam.core.errors import SteadybeamError

HEADER = "range,modulation,field_size,output_factor"


def saved(folder, text):
    (folder / "table.csv").write_bytes(text.encode())
    return folder / "table.csv"


def assert_clean(data):
    np.testing.assert_allclose(data.fields.settings, [[25.5, 7, 6], [12, 6.5, 10]])
    assert list(data.output_factor) == [1.271, 0.998]


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n25.5,7,6,1.271\n12,6.5,10,0.998\n",
        "\ufeffRANGE;Modulation;Field Size;Output Factor\r\n25,5;7;6;1,271\r\n12;6,5;10;0,998\r\n",
        "QA log\n\nRange (g/cm2),Mod. [cm],Field size (in cm),OF,Note\n25.5,7,6,1.271,=x\n,,,,\n\n12,6.5,10,0.998,\n",
        "Range (cm),Modulation (cm),Aperture X (cm),Aperture Y (cm),OF\n25.5,7,4,9,1.271\n12,6.5,20,5,.998\n",
        "Range (cm H2O),Mod (g cm-2),FS (cm at isocentre),OF\n25.5,7,6,1.271\n12,6.5,10,0.998\n",
        "Range (90 %),Mod (g/cm²),FS (eq. sq. cm),OF\n25.5,7,6,1.271\n12,6.5,10,0.998\n",
        f"{HEADER},room,date\n25.5,7,6,1.271,,\n12,6.5,10,0.998,,\n",
    ],
)
def test_every_form_gives_the_clean_table(tmp_path, text):
    assert_clean(read_measurements(saved(tmp_path, text)))


def test_a_workbook_gives_the_clean_table(tmp_path):
    book = Workbook()
    rows = [25.5, 7, 6, 1.271, datetime(2024, 2, 1, 8), 10], [], [12, "6,5", 10, 0.998, 45324, "10.0"]
    for row in (["QA"], [], [*HEADER.split(","), "Date", "Snout"], *rows):
        book.active.append(row)
    book.save(tmp_path / "qa.xlsx")
    assert_clean(data := read_measurements(tmp_path / "qa.xlsx"))
    assert (list(map(str, data.date)), set(data.fields.setup["snout"])) == (["2024-02-01", "2024-02-02"], {"10"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\n25,7,6,1\n\n255,7,6,1\n", "row 4, column 'range'.*not mm"),
        ("Range (mm),M,FS,OF\n25,7,6,1\n", r"row 2, column 'Range \(mm\)'.*to cm"),
        *((f"R,M,FS ({unit}),OF\n25,7,6,1\n", "gives the unit") for unit in ("cm²", "cm**2", "sq cm", "in", "g/cm2")),
        *((f"R,M ({unit}),FS,OF\n25,7,6,1\n", "gives the unit") for unit in ("%", "g/mm2", "dm", "in mm", '"')),
        (f"{HEADER}\n25,7,60,1\n", "row 2, column 'field_size'.*not mm"),
        (f"{HEADER}\n25,seven,6,1\n", "row 2, column 'modulation': 'seven'"),
        (f"{HEADER}\n25,7,6,0\n", "row 2, column 'output_factor'"),
        (f"{HEADER},Room\n25,7,6,1,A\n25,7,6,1,\n", "row 3, column 'Room'"),
        ("range,field_size,output_factor\n25,6,1\n", "row 1.*'modulation'"),
        ("QA\nrange,modulation,aperture_x,output_factor\n25,7,6,1\n", "row 2.*'field_size', or"),
    ],
)
def test_a_fault_is_refused_with_its_row_and_column(tmp_path, text, message):
    with pytest.raises(SteadybeamError, match=message):
        read_measurements(saved(tmp_path, text))


def dated(folder, *dates):
    return saved(folder, "\n".join([f"{HEADER},date", *(f'25,7,6,1,"{day}"' for day in dates)]))


@pytest.mark.parametrize(
    "dates",
    [
        ("2024-02-01", "2024-03-31T08:00:00Z"),
        ("01/02/2024", "31/03/2024"),
        ("2/1/24 8:00 AM", "3/31/24"),
        ("1.2.2024", "20240331"),
        ("1-Feb-24", "March 31st, 2024"),
    ],
)
def test_dates_in_any_spelling(tmp_path, dates):
    assert list(map(str, read_measurements(dated(tmp_path, *dates, "")).date)) == ["2024-02-01", "2024-03-31", "NaT"]


@pytest.mark.parametrize("dates", [("01/02/2024", "03/04/2024"), ("13/02/2024", "02/13/2024"), ("soon",)])
def test_unclear_dates_are_never_guessed(tmp_path, dates):
    with pytest.raises(SteadybeamError, match="row 2, column 'date'"):
        read_measurements(dated(tmp_path, *dates))
    warnings = []
    assert read_measurements(dated(tmp_path, *dates), warnings.append).date is None and "row 2" in warnings[0]


def test_a_patients_doses_are_in_gray_and_one_patients(tmp_path):
    text = "Patient,Range,Mod,FS,Dose (cGy),MU\nA,25,7,6,110,80\n,25,7,6,90,70\n"
    assert list(read_patient(saved(tmp_path, text)).dose_gy) == [1.1, 0.9]
    with pytest.raises(SteadybeamError, match="row 2, column 'Dose'"):
        read_patient(saved(tmp_path, text.replace(" (cGy)", "")))
    with pytest.raises(SteadybeamError, match=r"row 3.*second patient"):
        read_patient(saved(tmp_path, text.replace("\n,", "\nB,")))
