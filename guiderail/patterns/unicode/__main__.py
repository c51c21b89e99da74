"""Writes the table of the running Python's version of Unicode."""

from pathlib import Path

from guiderail.patterns.unicode import TABLE, scanned_table

if __name__ == "__main__":
    Path(TABLE).write_text(scanned_table(), "ascii")
