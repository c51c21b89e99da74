"""The rows that `guiderail batch` reads from a workbook. No service is needed."""

import datetime as dt
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from guiderail.cli.batch.rows import read_rows
from guiderail.cli.batch.rows.number_formats import shown
from guiderail.service.exits import InputError

SHEET = "xl/worksheets/sheet1.xml"
TABLE = [["id", "text"], [1, "one"], [2, "two"]]
ROWS = [{"id": "1", "text": "one"}, {"id": "2", "text": "two"}]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(rows=TABLE, *, merged=(), hidden=(), **other_sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, its_rows in {"Mail": rows, **other_sheets}.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in its_rows:
            sheet.append(row)
    for cells in merged:
        book["Mail"].merge_cells(cells)
    book.save("in.xlsx")


def rewrite(part, change):
    """Change one part of the archive, or leave it out if `change` returns None."""
    with zipfile.ZipFile("in.xlsx") as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    changed = change(parts.get(part, ""))
    assert changed != parts.get(part)
    with zipfile.ZipFile("in.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in (parts | {part: changed}).items():
            if text is not None:
                archive.writestr(name, text)


def read(path="in.xlsx", wanted=("text",), sheet=None):
    return [*read_rows(Path(path), wanted, encoding="utf-8", sheet=sheet)]


def refusal(**settings):
    with pytest.raises(InputError) as raised:
        read(**settings)
    return str(raised.value)


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (3.0, "General", "3"),
        (0.1 + 0.2, "General", "0.3"),
        (-1e-7, "General", "-0.0000001"),
        (4.006381333931e12, "General", "4006381333931"),
        (12345678901234567890, "@", "12345678901234567890"),
        (1e300, "General", "1E+300"),
        (-0.0, "General", "0"),
        (True, "0", "TRUE"),
        (2.675, "0.00", "2.68"),
        (-0.001, "0.00", "0.00"),
        (0.5, "#.##", "0.5"),
        (3, "0.##", "3"),
        (0.07, "0%", "7%"),
        (-0.1234, "0.0%", "-12.3%"),
        (7, '0"%"', "7%"),
        (501, "00000", "00501"),
        (1501, "000,000", "001,501"),
        (9.5, "0.00 USD", "9.50 USD"),
        (330 / 86400, "mm:ss.0", "00:05:30"),
        (1234567, "00000", "1234567"),
        (12345678, "000\\-00\\-0000", "012-34-5678"),
        (42, '"INV-"0000', "INV-0042"),
        (1234567.5, "#,##0.00", "1,234,567.50"),
        (-1234.5, '"$"#,##0.00_);[Red]("$"#,##0.00)', "-$1,234.50"),
        (0, '_(* #,##0.00_);_(* \\(#,##0.00\\);_(* "-"??_);_(@_)', "0.00"),
        (9.5, "#,##0.00\\ [$€-407]", "9.50 €"),
        (9.5, "[$CHF-807]\\ 0.00", "CHF 9.50"),
        (-2.5, 'General" days"', "-2.5 days"),
        (1.5, "# ?/?", "1.5"),
        (12345, "0.00E+00", "12345"),
        (1500, '0.0,"k"', "1500"),
        (5551234, "[<=9999999]###-####;(###) ###-####", "5551234"),
        (45352, "dd/mm/yyyy", "2024-03-01"),
        (45352.75, "[$-F800]dddd\\,\\ mmmm\\ dd\\,\\ yyyy", "2024-03-01"),
        (45352, "mmm-yy", "2024-03"),
        (45352, "YYYY-MM-DD HH:MM:SS", "2024-03-01"),
        (45352.3958333333, "m/d/yy h:mm", "2024-03-01 09:30"),
        (45352.39583, "yyyy-mm-dd h:mm:ss", "2024-03-01 09:30:00"),
        (45352.75, "h:mm AM/PM", "18:00"),
        (0, "h:mm", "00:00"),
        (330 / 86400, "mm:ss", "00:05:30"),
        (26.5 / 24, "[h]:mm", "26:30"),
        (-0.0625, "[h]:mm:ss", "-1:30:00"),
        (20240301, "yyyy-mm-dd", "20240301"),
        (dt.datetime(2024, 3, 1), "General", "2024-03-01"),
    ],
)
def test_a_number_is_read_as_it_is_shown(value, code, text):
    assert shown(value, code, WINDOWS_EPOCH) == text


@pytest.mark.parametrize("writer", ["libreoffice", "xlsxwriter", "exceljs", "sheetjs"])
def test_other_programs_workbooks_give_the_same_rows(writer):
    """Each has a merged title, an empty first column and row, and formulas with their results."""
    assert read(Path(__file__).parent / "workbooks" / f"{writer}.xlsx") == [
        {
            "zip": "00501",
            "day": "2024-03-01",
            "share": "7.5%",
            "paid": "TRUE",
            "sum": "3",
            "text": "Zoë 😀\nhi",
        },
        {"zip": "10115", "day": "2024-12-31", "share": "-50.0%", "paid": "FALSE", "sum": "", "text": "ab"},
    ]


@pytest.mark.parametrize(("epoch", "is_iso"), [(MAC_EPOCH, False), (WINDOWS_EPOCH, True)])
def test_dates_may_be_stored_in_other_ways(epoch, is_iso):
    book = openpyxl.Workbook(iso_dates=is_iso)
    book.epoch = epoch
    for value in ["text", dt.date(2024, 3, 1), dt.datetime(2024, 3, 1, 9, 5, 7), dt.time(9, 5)]:
        book.active.append([value])
    book.save("in.xlsx")
    assert [row["text"] for row in read()] == ["2024-03-01", "2024-03-01 09:05:07", "09:05:00"]


def test_a_date_in_an_east_asian_format_is_a_date():
    save([["text"], [dt.date(2024, 3, 1)]])
    rewrite("xl/styles.xml", lambda xml: xml.replace('<xf numFmtId="164"', '<xf numFmtId="31"'))
    assert read() == [{"text": "2024-03-01"}]


def test_escaped_characters_are_read_and_text_that_looks_like_one_stays():
    save([["text"], ["a_x000D_\nb _xD83D__xDE00_ First_x0020_Name"]])
    assert read() == [{"text": "a\r\nb 😀 First_x0020_Name"}]


def test_a_title_and_what_is_empty_are_left_out(capsys):
    rows = [["Saved on", "Monday", "by Ann"], [], [None, " ID ", None, "Text"], [None, 1, " ", "one"], [" "]]
    save([*rows, [None, 2, None, "two", None, "a note"]])
    assert read() == [
        {"ID": "1", "Text": "one", "column_6": ""},
        {"ID": "2", "Text": "two", "column_6": "a note"},
    ]
    assert "is in row 3" in capsys.readouterr().err


@pytest.mark.parametrize("size", ["A1", "A1:XFD1048576", "nonsense"])
def test_the_size_that_a_sheet_declares_is_ignored(size):
    save()
    rewrite(SHEET, lambda xml: xml.replace("A1:B3", size))
    assert read() == ROWS


def test_every_column_gets_a_name_of_its_own():
    save([["text", "note", "note", None, "column_4"], {"A": "x", "D": "d", "XFD": "far"}])
    assert [*read()[0]] == ["text", "note", "note_2", "column_4_2", "column_4", "column_16384"]


def test_a_merged_cell_belongs_to_each_of_its_rows():
    rows = [["Title"], ["team", "text", "note"], ["red", "one"], [None, "two"], [], ["blue", "wide"]]
    save(rows, merged=["A1:C1", "A3:A5", "B6:C6"])
    rewrite(SHEET, lambda xml: xml.replace("B6:C6", "B6:XFD1048576"))
    assert [[*row.values()] for row in read()] == [
        ["red", "one", ""],
        ["red", "two", ""],
        ["blue", "wide", ""],
    ]


@pytest.mark.parametrize("wanted", [["text"], ["city"], ["text", "city"]])
def test_a_header_may_have_two_levels(wanted):
    save([["text", "address"], [None, "city", "zip"], ["one", "Oslo", 150]], merged=["A1:A2", "B1:C1"])
    assert read(wanted=wanted) == [{"text": "one", "city": "Oslo", "zip": "150"}]


@pytest.mark.parametrize("stored", ["<v></v>", "<v>0</v>"], ids=["nothing", "XlsxWriter's placeholder"])
def test_a_formula_with_no_result_is_refused_if_the_prompt_needs_it(capsys, stored):
    save([["id", "text"], [1, "one"], ["=A2+1", "two"]])
    rewrite(SHEET, lambda xml: re.sub("</f>.*?</c>", f"</f>{stored}</c>", xml) + " ")
    assert "sheet 'Mail', has a formula in cell A3 whose result was never" in refusal(wanted=["id"])
    assert read()[1] == {"id": "=A2+1", "text": "two"}
    assert "cell A3" in capsys.readouterr().err


def test_a_calculated_result_may_be_zero():
    save([["text"], ["=1-1"]])
    rewrite(SHEET, lambda xml: re.sub("</f>.*?</c>", "</f><v>0</v></c>", xml))
    rewrite("xl/workbook.xml", lambda xml: xml.replace('fullCalcOnLoad="1"', ""))
    assert read() == [{"text": "0"}]


def test_the_sheet_with_the_columns_is_read_and_the_others_are_named(capsys):
    save([["About"]], Old=[["text"], ["old"]], Data=TABLE, Blank=[], hidden=["Old"])
    assert read() == ROWS
    assert (
        "Only the sheet 'Data' of in.xlsx is read. These are left out: 'Mail', 'Old'."
        in capsys.readouterr().err
    )
    assert read(sheet="old") == [{"text": "old"}]


def test_a_sheet_is_never_guessed():
    save(April=TABLE, Blank=[])
    assert "in the sheets 'Mail', 'April': name one with --sheet" in refusal()
    assert "has no sheet 'May'; it has 'Mail', 'April', 'Blank'" in refusal(sheet="May")
    assert "sheet 'Blank', is empty" in refusal(sheet="Blank")
    assert "a header with 'body': 'Mail' has 'id', 'text'; 'April' has" in refusal(wanted=["body"])
    assert "sheet 'April', has no column 'body'; it has 'id', 'text'" in refusal(
        wanted=["body"], sheet="April"
    )


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        (SHEET, lambda xml: xml[:-40], "sheet 'Mail', is damaged"),
        (SHEET, lambda xml: None, "sheet 'Mail', is damaged (There is no item"),
        (SHEET, lambda xml: xml.replace("<v>2</v>", "<v>two</v>"), "sheet 'Mail', is damaged (in row 3: "),
        (SHEET, lambda xml: xml + " " * 30_000_000, "would unpack to 30 MB"),
        ("xl/workbook.xml", lambda xml: None, "in.xlsx is damaged"),
        ("[Content_Types].xml", lambda xml: None, "is a ZIP archive and not a workbook"),
        ("content.xml", lambda xml: "", "is an OpenDocument file (.ods): save it as"),
    ],
)
def test_a_faulty_archive_is_explained(part, change, cause):
    save()
    rewrite(part, change)
    assert cause in refusal()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04 and no more", "its end is missing"),
        (bytes.fromhex("d0cf11e0a1b11ae1"), "old format of Excel 97-2003"),
        (bytes.fromhex("d0cf11e0a1b11ae1") + "EncryptedPackage".encode("utf-16-le"), "is encrypted"),
        (b"<html><table>", "is not a workbook, despite its name"),
    ],
)
def test_another_kind_of_file_is_explained(data, cause):
    Path("in.xlsx").write_bytes(data)
    assert cause in refusal()
