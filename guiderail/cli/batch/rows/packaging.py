"""Tells a workbook from text by its first bytes, and refuses the spreadsheets that cannot be read."""

from __future__ import annotations

import zipfile
from pathlib import Path

from guiderail.service.exits import InputError

_ZIP = b"PK\x03\x04"
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"  # what holds an .xls file, or an encrypted .xlsx
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".numbers")
_OTHER_FORMATS = {  # by a part that only their archives have
    "xl/workbook.bin": "a binary workbook (.xlsb)",
    "content.xml": "an OpenDocument file (.ods)",
    "Index/Document.iwa": "a Numbers file",
}
SAVE_AS = "save it as an Excel workbook (.xlsx) or as CSV"

# A sheet is held in memory, so an archive's size says too little about its cost. A real sheet's XML is about
# ten times its packed size. `zipfile` never unpacks more than the size that an entry declares.
_MOST_BYTES = 500_000_000
_MOST_INFLATION = 100
_ALWAYS_ALLOWED_BYTES = 20_000_000


def is_workbook(path: Path) -> bool:
    """Return False for text. Raises `InputError` for a file that is neither text nor an .xlsx workbook."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_COMPOUND_FILE))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if start.startswith(_ZIP):
        _check_archive(path)
        return True
    if start == _COMPOUND_FILE:
        if "EncryptedPackage".encode("utf-16-le") in path.read_bytes():
            raise InputError(f"{path} is encrypted: save a copy that has no password")
        raise InputError(f"{path} is in the old format of Excel 97-2003 (.xls): {SAVE_AS}")
    if start and path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise InputError(
            f"{path} is not a workbook, despite its name: "
            f"if it is CSV, give it the suffix .csv; otherwise open it and {SAVE_AS}"
        )
    return False


def damaged(place: object, cause: object) -> InputError:
    return InputError(f"{place} is damaged ({cause}): get a new copy, or open it and save it again")


def _check_archive(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = [(entry.filename, entry.file_size) for entry in archive.infolist()]
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
        raise damaged(path, "its list of contents is broken, or its end is missing") from None
    for name, _ in sizes:
        if name in _OTHER_FORMATS:
            raise InputError(f"{path} is {_OTHER_FORMATS[name]}: {SAVE_AS}")
    if "[Content_Types].xml" not in dict(sizes):
        raise InputError(f"{path} is a ZIP archive and not a workbook: unpack it first")
    unpacked, packed = sum(size for _, size in sizes), path.stat().st_size
    if unpacked > (most := min(max(_MOST_INFLATION * packed, _ALWAYS_ALLOWED_BYTES), _MOST_BYTES)):
        raise InputError(
            f"{path} would unpack to {unpacked / 1e6:,.0f} MB, and the limit for a file of its size is "
            f"{most / 1e6:,.0f} MB: save the sheet as CSV, which may be of any size"
        )
