"""Structured logs on stderr, one line an event, with the request's id.

Log a fixed message and put the values in `extra`: `log.info("compiled", extra={"seconds": 0.1})`.
Both formats escape control characters, so users' text cannot forge a line or drive a terminal.
"""

from __future__ import annotations

import json
import logging
import re
import secrets
import sys
from contextvars import ContextVar
from datetime import UTC, datetime

from guiderail.service.escapes import printable

request_id: ContextVar[str] = ContextVar("request_id", default="")

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_WELL_FORMED_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")


def begin_request(offered: str | bytes | None = None) -> str:
    """Give this task's log lines an id: the caller's `x-request-id` if it is well formed, else a new one."""
    chosen = (
        offered if isinstance(offered, str) and _WELL_FORMED_ID.fullmatch(offered) else secrets.token_hex(8)
    )
    request_id.set(chosen)
    return chosen


class _Formatter(logging.Formatter):
    def __init__(self, service: str, as_json: bool) -> None:
        super().__init__()
        self._service = service
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if request_id.get():
            fields.setdefault("request_id", request_id.get())
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        level, message = record.levelname.lower(), record.getMessage()
        if self._as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            head = {"time": time, "level": level, "service": self._service, "message": message}
            return json.dumps(head | fields, default=str)
        values = "".join(f" {name}={json.dumps(value, default=str)}" for name, value in fields.items())
        return f"{self._service}: {level}: {printable(message)}{values}"


def configure_logs(service: str, level: str = "info", log_format: str = "json") -> None:
    """Send every logger to stderr. Other libraries are heard from warnings up."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(service, log_format == "json"))
    threshold = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.WARNING), force=True)
    logging.captureWarnings(True)
    for package in ("guiderail", "indexer_service", "sampler_service"):
        logging.getLogger(package).setLevel(threshold)
