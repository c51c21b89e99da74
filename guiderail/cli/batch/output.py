"""The output file, which is also the record of what is done. What someone has typed into it is never lost.

Rows are appended in order, each in one write. To resume, the file is read beside the input, and each record
must have its row's columns. A last record that is unfinished is completed if it is the start of the new
one. Otherwise a failed write cannot be told from an edit, and the run stops.
"""

from __future__ import annotations

import codecs
import fcntl
import io
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from guiderail.cli.batch.answer_columns import WHOLE, Fields, spread
from guiderail.cli.batch.cells import as_text, cells_in, first_cells, is_cell_of, line_of
from guiderail.cli.batch.job import Job, refusal
from guiderail.cli.batch.rows.base import Line, Row, Rows
from guiderail.cli.batch.rows.header import unused
from guiderail.cli.batch.rows.packaging import WORKBOOK_SUFFIXES
from guiderail.cli.terminal import note
from guiderail.service.exits import InputError

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")


def check_output(path: Path, input_path: Path) -> None:
    """Raise `InputError` if the output cannot have this name."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise InputError(
            f"--output cannot be a workbook, as rows are added to it one by one: "
            f"write {path.with_suffix('.csv')}, which Excel opens"
        )
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"--output must end in .csv, .tsv or .jsonl, which {path} does not")
    if path.exists() and (not path.is_file() or (input_path.exists() and path.samefile(input_path))):
        raise InputError(f"--output must be a file other than the input, which {path} is not")


class Output:
    """It holds a lock on the file until its `with` block ends.

    Attributes:
        done: The rows that the file has.
        filled: For each added column, such as "error", how many of those rows have something in it.
        job: What the file is the output of.
    """

    job: Job

    def __init__(
        self, path: Path, rows: Rows, fields: Fields, others: list[str], facts: Mapping[str, Any]
    ) -> None:
        """After the input's columns, a table has the answer's `fields`, and JSON Lines has the whole answer.

        The columns in `others` follow, and the last of them is "error". A begun file keeps its columns.
        """
        self.done, self.filled = 0, Counter[str]()
        self._path, self._rows, self._facts = path, rows, facts
        self._separator = {".csv": rows.separator.replace("\t", ","), ".tsv": "\t"}.get(path.suffix.lower())
        self._fields = fields if self._separator else WHOLE
        self._added = [*self._fields, *others]
        self._names = {name: name for name in rows.columns}
        self._due = b""  # what must be written before the next record
        self._unfinished = b""  # the start of the next record, if the file ends with one
        try:
            self._file = path.open("a+b")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    def __enter__(self) -> Self:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another guiderail batch is writing {self._path}") from None
        self.job = Job(self._path, is_begun=self._file.tell() > 0)
        self.job.require_same(self._facts)
        if begun := self.job.begun:
            first_columns = [
                "answer",
                *["confidence", "field_confidence"] * bool(begun.get("--confidence")),
                "error",
            ]
            self._added = begun.get("columns", first_columns)
            self._fields = {name: tuple(keys) for name, keys in begun.get("fields", WHOLE).items()}
        for name in self._names.keys() & self._added:
            self._names[name] = unused(f"input_{name}", self._rows.columns)
            note(f"The input's own column {name!r} is written as {self._names[name]!r}.")
        self._resume()
        return self

    def __exit__(self, *raised: object) -> None:
        if raised[0] is not None and not self._file.seek(0, io.SEEK_END):
            self._path.unlink()
        self._file.close()

    def begin(self) -> None:
        """Write what comes before the next record, such as the header."""
        if not self._file.tell():
            self.job.save(self._added, self._fields, 0)
        self._append(self._due)
        self._due = b""

    def write(self, row: Row, added: Row) -> None:
        self.begin()
        if "answer" in added:
            cells, left = spread(added["answer"], self._fields)
            added = added | cells
            if left is not None:  # a class's serializer can write what its schema does not say
                added["error"] = f"no column holds this part of the answer: {as_text(left)}"
        added = {name: added[name] for name in self._added if name in added}
        record = self._record(row, added)
        if not record.startswith(self._unfinished):
            self._set_aside(row)
        self._append(record[len(self._unfinished) :])
        self._unfinished = b""
        self._count(added)
        self.job.save(self._added, self._fields, self.done)

    def _count(self, added: Row) -> None:
        self.done += 1
        self.filled.update(name for name in self._added if added.get(name))

    def _set_aside(self, row: Row) -> None:
        """Move an earlier release's unfinished record to another file, as this one cannot complete it."""
        if not self.job.is_from_earlier_release or b"\n" in (self._after_input(row, self._unfinished) or b""):
            fault = f"has been changed, or a write failed, in its last row, {self.done + 1}"
            raise InputError(f"{self._path} {fault}, and is left as it is: finish that row, or delete it")
        aside = Path(f"{self._path}.unfinished")
        with aside.open("ab") as file:
            file.write(self._unfinished + b"\n")
        self._file.truncate(self._file.tell() - len(self._unfinished))
        self._unfinished = b""
        note(f"Row {self.done + 1} was unfinished, and is written anew. What it had is in {aside}.")

    def _append(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()

    def _resume(self) -> None:
        self._file.seek(0)
        records, rows = self._records(), iter(self._rows)
        if self._separator:
            names, first = [*self._names.values(), *self._added], next(records, b"")
            header = codecs.BOM_UTF8 + line_of(
                names, self._separator
            )  # the mark tells Excel that it is UTF-8
            if header.startswith(first):
                self._due = header[len(first) :]
            elif not (
                first.endswith(b"\n") and self._cells_after(names, first.removeprefix(codecs.BOM_UTF8)) == []
            ):
                raise refusal(self._path, "has had its header changed")
        for record in records:
            if (row := next(rows, None)) is None:
                raise self._changed()
            if (added := self._added_in(row, record)) is not None:
                self._count(added)
                if not record.endswith(b"\n"):  # an editor may drop the last line's end
                    self._due = b"\r\n" if self._separator and not record.endswith(b"\r") else b"\n"
            elif self._may_be_unfinished(row, record):
                self._unfinished = record
            else:
                raise self._changed()

    def _records(self) -> Iterator[bytes]:
        """Yield each record. The last may lack its end, and after a stray quote it is all the rest."""
        lines: list[bytes] = []
        quotes = 0
        for line in self._file:
            lines.append(line)
            quotes += line.count(b'"') if self._separator else 0
            if quotes % 2 == 0:
                yield b"".join(lines)
                lines = []
        if lines:
            yield b"".join(lines)

    def _added_in(self, row: Row, record: bytes) -> Row | None:
        """Return a record's values by their columns, or None if it is not a whole record of this row."""
        if self._separator:
            added = self._cells_after([*map(row.get, self._names)], record)
            if added is None or len(added) != len(self._added):
                return None
            is_cut = added[-1] and not record.endswith(b"\n")
            return None if is_cut else dict(zip(self._added, added, strict=True))
        try:
            return None if self._after_input(row, record) is None else dict(json.loads(record))
        except ValueError:
            return None

    def _cells_after(self, values: list[Any], record: bytes) -> list[str] | None:
        """Return the record's other cells, if it is CSV and starts with these values."""
        if (cells := cells_in(record, self._separator or ",")) is None:
            return None
        is_same = len(cells) >= len(values) and all(map(is_cell_of, values, cells))
        return cells[len(values) :] if is_same else None

    def _may_be_unfinished(self, row: Row, record: bytes) -> bool:
        """Whether a write of this row's record could have stopped here."""
        if (rest := self._after_input(row, record)) is None:
            return False
        is_open = self._separator and record.count(b'"') % 2
        has_ended = b"\r\n" in rest or (record.endswith(b"\n") and not is_open)
        return not has_ended

    def _changed(self) -> InputError:
        return refusal(self._path, f"has been changed at row {self.done + 1}")

    def _after_input(self, row: Row, record: bytes) -> bytes | None:
        """Return what follows the row's own columns in a record, or None if the record is not that row's.

        The record may be cut off anywhere.
        """
        if self._separator:
            start = first_cells(map(row.get, self._names), record, self._separator)
        else:
            start = self._record(row, {}).removesuffix(b"}\n")
        return record[len(start) :] if start is not None and start.startswith(record[: len(start)]) else None

    def _record(self, row: Row, added: Row) -> bytes:
        if self._separator:
            return line_of([*map(row.get, self._names), *map(added.get, self._added)], self._separator)
        if isinstance(row, Line) and row and row.keys().isdisjoint(self._added):
            text = row.text[:-1] + ", " * bool(added) + as_text(added)[1:]
        else:
            text = as_text({self._names[name]: value for name, value in row.items()} | added)
        return (text + "\n").encode(errors="backslashreplace")
