import csv
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook

from steadybeam.adapters.files import tables
from steadybeam.adapters.files.tables import read_table, write_table
from steadybeam.core.errors import SteadybeamError

COLUMNS = {"hu": ("CT number",), "spr": ("rsp",)}


def read(folder, text, **options):
    path = folder / "table.csv"
    path.write_bytes(text.encode())
    return read_table(path, COLUMNS, **options)


@pytest.mark.parametrize(
    "text",
    [
        "hu,spr\n-1000,0.001\n1200,1.625\n",
        "\ufeffHU;SPR\r\n-1000;0,001\r\n1200;1,625\r\n",
        "Scanner 2, 120 kV\n\nRSP\tnote\tCT Number (HU)\n0.001\tair\t-1000\n\t\t\n1.625\t\t1200",
        'hu, spr,\n"-1,000", 0.001,\n# bone\n"1,200.0",1.625e0,\n',
        "sep=;\nhu;spr\n\u22121.000;0,001\nhu;spr\n1 200;1,625\n",
        'hu,spr,note\n-1000,0.001,"air, dry\n20 C, 1 atm"\n1200,1.625\n',
        'hu;spr;note\n-1000;0,001;2" rod, "x;\n1200;1,625;;\n',
        'hu,spr\r-1000,"0,001"\r1200,"1,625"\r',
    ],
)
def test_every_spelling_gives_the_same_numbers(tmp_path, text):
    table = read(tmp_path, text)
    assert (list(table.numbers("hu")), list(table.numbers("spr"))) == ([-1000, 1200], [0.001, 1.625])


@pytest.mark.parametrize("header", ["hu (mm),spr", "HU [MM],spr", "hu_mm,spr", "hu in mm,spr", "hu,spr\n(mm),-"])
def test_units_are_read_from_the_header(tmp_path, header):
    table = read(tmp_path, f"{header}\n1,2\n")
    assert (table.unit("hu"), list(table.numbers("hu"))) == ("mm", [1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\nhu,spr\n\n0,n/a\n", "row 4, column 'spr': 'n/a' is not a number"),
        ("hu,spr\n0,nan\n", "row 2, column 'spr'"),
        ("hu,spr\n0,1e999\n", "row 2, column 'spr'"),
        ("hu,spr\n0\n", "row 2, column 'spr': the cell is empty"),
        ("hu,spr\n0,1,05\n", "row 2: more cells"),
        ("hu;spr\n0;1;1\n", "row 2: more cells"),
        ("hu\tspr\tnote\n0\t1\t\n5\t5\t1\t\n", "row 3: more cells"),
        ("hu,spr,density\n0,1,1\n100,1.1\n", "row 3: fewer cells"),
        ("0,1\nhu,spr\n100,1.1\n", "row 1: this looks like a row"),
        ('hu,spr,"note\n0,1,a"\n5,1,b\n', "row 1: a quote"),
        pytest.param('hu,spr\n0,"1\n' + "0,1\n" * 40_000, "row 2: a quote", id="long quote"),
        ('hu,spr\n0,"1,050"\n', "two ways"),
        ("title\nhu,density\n0,1\n", "row 2: the header lacks a column.*'spr' or 'rsp'"),
        ("hu,spr,RSP\n0,1,1\n", "'spr' and 'RSP' both mean"),
        ("hu,spr\n", "no rows"),
        ("", "lacks a column"),
        ("h\0u\0", "UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_the_place(tmp_path, text, message):
    with pytest.raises(SteadybeamError, match=message):
        read(tmp_path, text).numbers("spr")


@given(st.sampled_from(",;\t"), st.sets(st.tuples(st.integers(0, 3), st.integers(0, 3), st.booleans()), max_size=3))
def test_stray_quotes_never_hide_a_row(tmp_path_factory, separator, quotes):
    rows = [["a", str(hu), "1", "b"] for hu in range(4)]
    for row, column, before in quotes:
        rows[row][column] = '"' * before + rows[row][column] + '"' * (not before)
    text = "\n".join(map(separator.join, [["name", "hu", "spr", "note"], *rows]))
    with suppress(SteadybeamError):
        table = read(tmp_path_factory.getbasetemp(), text)
        assert (list(table.numbers("hu")), list(table.numbers("spr"))) == ([0, 1, 2, 3], [1] * 4)


@pytest.mark.parametrize("end", ["", '"', ',5"'])
def test_an_unclosed_quote_is_refused_with_its_row(tmp_path, end):
    with pytest.raises(SteadybeamError, match="row 3: a quote"):
        read(tmp_path, f'hu,spr,note\n0,1,\n100,1.1,"2 cm rod\n200,1.2,ok{end}\n')


def test_optional_columns_and_blanks(tmp_path):
    table = read(tmp_path, "hu,note\n,a\n2,b\n", optional=["spr"])
    assert "spr" not in table and table.rows == (("", "a"), ("2", "b"))
    np.testing.assert_equal(table.numbers("hu", blanks=True), [np.nan, 2])


def test_the_sheet_with_the_table_is_found_and_two_are_refused(tmp_path):
    book, path = Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["Title"], [], [None, "HU", "SPR"], [None, 0, 1.025], [None, "40", "1,5"]):
        sheet.append(row)
    book.save(path)
    table = read_table(path, COLUMNS)
    assert (list(table.numbers("spr")), table.row_numbers) == ([1.025, 1.5], (4, 5))
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(SteadybeamError, match="one sheet"):
        read_table(path, COLUMNS)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(SteadybeamError, match="Cannot read"):
        read_table(path, COLUMNS)


def test_a_row_of_uncalculated_formulas_is_not_an_empty_row(tmp_path):
    book = Workbook()
    for row in (["hu", "spr"], [0, 1], ["=A2+100", "=B2*1.07"]):
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(SteadybeamError, match="row 3, column 'hu': '=A2"):
        read_table(tmp_path / "book.xlsx", COLUMNS).numbers("hu")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_CELLS"])
def test_size_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 3)
    with pytest.raises(SteadybeamError, match="limit of 3"):
        read(tmp_path, "hu,spr\n" + "0,1\n" * 4)


def test_text_never_becomes_a_formula(tmp_path):
    for name in ("out.csv", "out.xlsx"):
        write_table(tmp_path / name, ["=a", "b", "c", "d"], [["=1+1", "@x", "-1.5", float("nan")]])
    with (tmp_path / "out.csv").open() as file:
        assert list(csv.reader(file)) == [["'=a", "b", "c", "d"], ["'=1+1", "'@x", "-1.5", ""]]
    cell = load_workbook(tmp_path / "out.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=5), st.sampled_from(["csv", "xlsx"]))
def test_numbers_survive_a_round_trip(tmp_path_factory, values, suffix):
    path = tmp_path_factory.getbasetemp() / f"trip.{suffix}"
    write_table(path, ["hu", "spr"], [[value, 1] for value in values])
    np.testing.assert_allclose(read_table(path, COLUMNS).numbers("hu"), values, rtol=1e-14)
