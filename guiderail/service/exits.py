"""What the command's exit status means."""

from __future__ import annotations

from enum import IntEnum

from guiderail.errors import GuiderailError, ServiceError

EXIT_HELP = """\
exit status:
  0  done
  1  the answer is no: a text does not match or was cut off, a row failed, or a store is damaged
  2  bad input: a flag, a file, a constraint, a request or a model
  3  a service or the system failed"""


class Exit(IntEnum):
    OK = 0
    NO = 1
    BAD_INPUT = 2
    FAILED = 3
    INTERRUPTED = 130  # 128 + SIGINT, as shells report it
    READER_LEFT = 141  # 128 + SIGPIPE


class InputError(GuiderailError, ValueError):
    """A flag or a file that the user named cannot be used."""


def exit_for(error: Exception) -> Exit:
    """Those of guiderail's errors that are the caller's to mend are also `ValueError`s."""
    refused = isinstance(error, ServiceError) and error.code in ("INVALID_ARGUMENT", "UNAUTHENTICATED")
    return Exit.BAD_INPUT if refused or isinstance(error, ValueError) else Exit.FAILED
