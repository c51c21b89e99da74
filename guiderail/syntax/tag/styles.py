"""The argument styles that a structural tag's `json_schema` may name."""

from __future__ import annotations

from guiderail.replies.format import Style, Tags


def _xml(key_open: str, value_open: str, close: str, string_open: str | None = None) -> Style:
    strings = {"string_open": string_open or value_open, "string_close": close}
    return Style(
        tags=Tags(
            key_open=key_open, value_open=value_open, value_close=close, string_ends=(close,), **strings
        )
    )


STYLES = {
    "json": Style(),
    "qwen_xml": _xml("<parameter=", ">", "</parameter>"),
    "minimax_xml": _xml('<parameter name="', '">', "</parameter>"),
    "glm_xml": _xml("<arg_key>", "</arg_key><arg_value>", "</arg_value>"),
    "deepseek_xml": _xml(
        '<｜DSML｜parameter name="', '" string="false">', "</｜DSML｜parameter>", '" string="true">'
    ),
    "gemma": Style(quote='<|"|>'),
}
