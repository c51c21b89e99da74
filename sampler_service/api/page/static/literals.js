// Writes a value as JSON or as Python. It takes plain values, and the Maps and Numerals of json.js.

import { Numeral } from "./json.js";

const WIDTH = 100;
const PYTHON_WORDS = new Map([[true, "True"], [false, "False"], [null, "None"]]);

export function pythonString(text) {
  // A regex or a grammar is easier to read without escapes. That needs text which a raw string can hold, and
  // in which an editor would change nothing: no control character, and no space at the end of a line.
  const isPlain = !/[^\P{C}\n]| \n|\\$/u.test(text);
  const quotes = text.includes("\n") ? ['"""', "'''"] : ['"', "'"];
  const quote = quotes.find((each) => !text.includes(each) && !text.endsWith(each[0]));
  if (isPlain && quote) return `${text.includes("\\") ? "r" : ""}${quote}${text}${quote}`;
  return JSON.stringify(text); // each escape that this writes means the same in Python
}

const JSON_STYLE = { indent: "  ", lastComma: "", scalar: (value) => JSON.stringify(value) };
const PYTHON_STYLE = {
  indent: "    ",
  lastComma: ",",
  scalar: (value) => (typeof value === "string" ? pythonString(value) : (PYTHON_WORDS.get(value) ?? String(value))),
};

/** Return the value on one line if that fits after `used` characters, or else with a line for each entry. */
function write(value, style, margin, used) {
  if (value instanceof Numeral) return value.text;
  if (value === null || typeof value !== "object") return style.scalar(value);
  const isArray = Array.isArray(value);
  const [open, close] = isArray ? "[]" : "{}";
  const inner = margin + style.indent;
  const entries = (value instanceof Map ? [...value] : Object.entries(value)).map(([key, entry]) => {
    const label = isArray ? "" : `${JSON.stringify(key)}: `;
    return label + write(entry, style, inner, inner.length + label.length);
  });
  const line = open + entries.join(", ") + close;
  if (!entries.length || (used + line.length < WIDTH && !line.includes("\n"))) return line;
  return `${open}\n${inner}${entries.join(`,\n${inner}`)}${style.lastComma}\n${margin}${close}`;
}

export const asJson = (value) => write(value, JSON_STYLE, "", 0);

export function asPythonArgument(name, value) {
  const { indent } = PYTHON_STYLE;
  return `${indent}${name}=${write(value, PYTHON_STYLE, indent, indent.length + name.length + 1)},`;
}
