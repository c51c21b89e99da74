"""The output file, which is also the record of what is done.

Rows are appended in order, each in one write. To resume, the file is read beside the input: each whole record
must start with its row's columns, and a torn last one is cut off. `OUT.job` says which input and settings it
is for, and is written before any row.
"""

from __future__ import annotations

import codecs
import csv
import fcntl
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from guiderail.cli.batch.rows import JSON_LINES, Line, Row, Rows, unused
from guiderail.cli.terminal import note
from guiderail.service.exits import InputError

_TABLES = (".csv", ".tsv")
_IS_FORMULA = re.compile(r"(?!-[\d.,]+\Z)(?:\s*[-=+@＝＋－＠]|[\t\r\n])").match


def as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Output:
    """It holds a lock on the file until its `with` block ends.

    Attributes:
        done: The rows that the file has, of which `failed` have an error.
    """

    def __init__(self, path: Path, rows: Rows, added: list[str], job: Mapping[str, Any]) -> None:
        """`added` names the columns after the input's, and ends with "error"."""
        suffix = path.suffix.lower()
        if suffix not in _TABLES + JSON_LINES[:2]:
            raise InputError(f"--output must end in .jsonl, .csv or .tsv, which {path} does not")
        if path.exists() and (path.samefile(rows.path) or not path.is_file()):
            raise InputError(f"--output must be a file other than the input, which {path} is not")
        self.done = self.failed = 0
        self._path, self._job_path, self._job = path, Path(f"{path}.job"), dict(job)
        self._rows, self._added = rows, added
        self._separator = {".csv": rows.separator.replace("\t", ","), ".tsv": "\t"}.get(suffix)
        self._names = {name: name for name in rows.columns}
        for name in self._names.keys() & added:
            self._names[name] = unused(f"input_{name}", rows.columns)
            note(f"The input's own column {name!r} is written as {self._names[name]!r}.")
        try:
            self._file = path.open("a+b")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    def __enter__(self) -> Self:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another guiderail batch is writing {self._path}") from None
        if self._file.tell():
            self.require_same(self._job)
            self._resume()
        return self

    def __exit__(self, *raised: object) -> None:
        if raised[0] is not None and not self._file.tell():
            self._path.unlink()
        self._file.close()

    def require_same(self, facts: Mapping[str, Any]) -> None:
        """Refuse to add to rows that were made with other `facts`."""
        self._job |= facts
        if not self._file.tell():
            return
        try:
            before = dict(json.loads(self._job_path.read_bytes()))
        except (OSError, ValueError, TypeError):
            raise self._refusal(f"exists, and no {self._job_path.name} says how it was made") from None
        if changed := [name for name, value in facts.items() if before.get(name, value) != value]:
            raise self._refusal(f"was begun with another {' and '.join(changed)}")

    def begin(self) -> None:
        if not self._file.tell():
            self._job_path.write_text(json.dumps(self._job, indent=2) + "\n")
            self._append(self._header())

    def write(self, row: Row, added: Row) -> None:
        self._append(self._record(row, added))
        self.done, self.failed = self.done + 1, self.failed + ("error" in added)

    def _append(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()

    def _resume(self) -> None:
        self._file.seek(0)
        records, rows, end = self._whole_records(), iter(self._rows), 0
        if header := self._header():
            end = len(first := next(records, b""))
            if first not in (header, b""):
                raise self._refusal("has had its header changed")
        for record in records:
            row = next(rows, None)
            if row is None or not record.startswith(self._start(row)):
                raise self._refusal(f"has been changed at row {self.done + 1}")
            self.done, self.failed = self.done + 1, self.failed + self._has_error(record)
            end += len(record)
        self._file.truncate(end)
        self._file.seek(end)

    def _whole_records(self) -> Iterator[bytes]:
        record = b""
        for line in self._file:
            record += line
            if line.endswith(b"\n") and not (self._separator and record.count(b'"') % 2):
                yield record
                record = b""

    def _has_error(self, record: bytes) -> bool:
        if self._separator:
            return not record.rstrip(b"\r\n").endswith(self._separator.encode())
        try:
            return "error" in json.loads(record)
        except ValueError:
            raise self._refusal(f"has been changed at row {self.done + 1}") from None

    def _refusal(self, fault: str) -> InputError:
        return InputError(f"{self._path} {fault}, so it is not resumed: delete it, or name another --output")

    def _header(self) -> bytes:
        """The mark tells Excel that the file is UTF-8."""
        return (
            codecs.BOM_UTF8 + self._cells([*self._names.values(), *self._added]) if self._separator else b""
        )

    def _start(self, row: Row) -> bytes:
        """What the row's record starts with, whatever its answer."""
        if self._separator:
            return self._cells([*map(row.get, self._names), ""]).removesuffix(b"\r\n")
        return self._record(row, {}).removesuffix(b"}\n")

    def _record(self, row: Row, added: Row) -> bytes:
        if self._separator:
            return self._cells([*map(row.get, self._names), *map(added.get, self._added)])
        if isinstance(row, Line) and row and row.keys().isdisjoint(self._added):
            return (row.text[:-1] + ", " * bool(added) + as_text(added)[1:] + "\n").encode(
                errors="backslashreplace"
            )
        named = {self._names[name]: value for name, value in row.items()}
        return (as_text(named | added) + "\n").encode(errors="backslashreplace")

    def _cells(self, values: Iterable[Any]) -> bytes:
        """An apostrophe keeps a spreadsheet from running text as a formula."""
        texts = [
            "'" + value if isinstance(value, str) and _IS_FORMULA(value) else as_text(value)
            for value in values
        ]
        csv.writer(line := io.StringIO(), delimiter=self._separator or ",").writerow(texts)
        return line.getvalue().encode(errors="backslashreplace")
