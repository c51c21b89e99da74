"""The argument styles that a structural tag's `json_schema` may name."""

from __future__ import annotations

from guiderail.replies.format import Style
from guiderail.syntax.schema.emit.markup import JSON_TYPES, KEY, TYPE, Markup

_ALL_BUT_STRINGS = tuple(kind for kind in JSON_TYPES if kind != "string")
_MINIMAX = "]<]minimax[>["


def _untyped(key_open: str, value_open: str, close: str) -> Markup:
    return Markup(key_open=key_open, value_open=value_open, close=close, reserved=(close,))


def _deepseek(element: str) -> Markup:
    return Markup(
        key_open=f'<｜DSML｜{element} name="',
        value_open=f'" string="{TYPE}">',
        close=f"</｜DSML｜{element}>",
        reserved=("<｜DSML｜", "</｜DSML｜"),
        type_names=dict.fromkeys(JSON_TYPES, "false") | {"string": "true"},
        padded=_ALL_BUT_STRINGS,
    )


STYLES: dict[str, Style | Markup] = {
    "json": Style(),
    "gemma": Style(quote='<|"|>'),
    "qwen_xml": _untyped("<parameter=", ">", "</parameter>"),
    "minimax_xml": _untyped('<parameter name="', '">', "</parameter>"),
    "glm_xml": _untyped("<arg_key>", "</arg_key><arg_value>", "</arg_value>"),
    "deepseek_xml": _deepseek("parameter"),
    "deepseek_v4_1_xml": _deepseek(" parameter"),
    "kimi_k3_xml": Markup(
        key_open='<|open|>argument key="',
        value_open=f'" type="{TYPE}"<|sep|>',
        close="<|close|>argument<|sep|>",
        reserved=("<|open|>", "<|close|>", "<|sep|>"),
        type_names={kind: kind for kind in JSON_TYPES},
        padded=_ALL_BUT_STRINGS,
        escaped='&"',
    ),
    "cohere_xml": Markup(
        key_open='<cofl:value name="',
        value_open=f'" type="{TYPE}">',
        close="</cofl:value>",
        reserved=("<cofl:", "</cofl:"),
        type_names=dict.fromkeys(JSON_TYPES, "json") | {"string": "raw", "array": "list", "object": "dict"},
        item_tags=(f'<cofl:value type="{TYPE}">', "</cofl:value>"),
        padded=("number", "boolean", "null"),
        escaped='&"<>',
    ),
    "minimax_m3_xml": Markup(
        key_open=f"{_MINIMAX}<",
        value_open=">",
        close=f"{_MINIMAX}</{KEY}>",
        reserved=(_MINIMAX,),
        item_tags=(f"{_MINIMAX}<item>", f"{_MINIMAX}</item>"),
        padded=(),
        reserved_keys="/.*|invoke( .*)?|tool_call",
    ),
}
