// The kinds of constraint, and the body of the chat completion that a filled form asks for.

import { JsonError, parseJson } from "./json.js";

/** A fault that the page finds by itself. Any `offset` is into the constraint, in UTF-16 code units. */
export class FormError extends Error {
  constructor(message, offset) {
    super(message);
    this.offset = offset;
  }
}

function readJson(source, isRightType, expected) {
  try {
    const { value, places } = parseJson(source);
    if (!isRightType(value)) throw new FormError(`expected ${expected}`, places.get("").start);
    return value;
  } catch (error) {
    throw error instanceof JsonError ? new FormError(`this is not JSON: ${error.message}`, error.offset) : error;
  }
}

const readObject = (source) => readJson(source, (value) => value instanceof Map, "a JSON object");
const readTools = (source) => readJson(source, (value) => Array.isArray(value) && value.length, "a list of tools");

// By their fields in `structured_outputs`, but for `tools`, which is a field of the body itself.
export const KINDS = {
  regex: { name: "Regex", hint: "In Python's syntax. The whole reply must match.", read: (source) => source },
  choice: {
    name: "Choices",
    hint: "One option on each line.",
    read: (source) => source.split("\n").filter((line) => line.trim()),
  },
  json: { name: "JSON Schema", hint: "The model is shown the schema too.", read: readObject },
  grammar: { name: "Grammar", hint: "In Lark, or in GBNF if its rules have ::=", read: (source) => source },
  tools: { name: "Tools", hint: "A JSON list, as for OpenAI's chat.", read: readTools },
  structural_tag: { name: "Structural tag", hint: "In xgrammar's JSON.", read: readObject },
};

export function bodyOf({ prompt, kind, source, mustCall, search, temperature, maxTokens }) {
  if (!(kind === "regex" ? source : source.trim())) throw new FormError("it is empty; type one, or pick an example");
  const constraint = KINDS[kind].read(source);
  const body = { messages: [{ role: "user", content: prompt }], temperature, max_tokens: maxTokens };
  if (kind === "tools") body.tools = constraint;
  else body.structured_outputs = { [kind]: constraint };
  if (kind === "tools" && mustCall) body.tool_choice = "required";
  if (/"x-quote"\s*:\s*true/.test(source)) body.quote_from = prompt;
  if (!search) body.search = false;
  return body;
}
