// Reads JSON as the user typed it. JSON.parse will not do: it rounds long numbers, moves keys that look like
// integers to the front, which changes a schema's order, and does not say where a value or a fault is.

export class JsonError extends Error {
  constructor(message, offset) {
    super(message);
    this.offset = offset;
  }
}

/** A number, in the user's own spelling. */
export class Numeral {
  constructor(text) {
    this.text = text;
  }
}

const SPACE = /[ \t\r\n]*/y;
const OPEN_STRING = /"(?:[^"\\\x00-\x1f]+|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*/y;
const NUMBER = /-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?/y;
const WORD = /true|false|null/y;
const MOST_DEPTH = 500;

export const pointerStep = (key) => "/" + key.replaceAll("~", "~0").replaceAll("/", "~1");

/**
 * Return the `value`, whose objects are Maps, and `places`. That gives, for each JSON pointer, the start and the
 * end of its member or item, in UTF-16 code units.
 */
export function parseJson(text) {
  const places = new Map();
  let at = 0;

  function match(pattern) {
    pattern.lastIndex = at;
    const found = pattern.exec(text)?.[0] ?? "";
    at += found.length;
    return found;
  }

  function take(mark) {
    match(SPACE);
    const isThere = text[at] === mark;
    if (isThere) at += 1;
    return isThere;
  }

  function fail(expected) {
    throw new JsonError(`expected ${expected}`, at);
  }

  function readString() {
    const open = match(OPEN_STRING) || fail("a key in double quotes");
    if (text[at] === "\\") fail("one of JSON's escapes; a backslash itself is written \\\\");
    if (text[at] !== '"') fail("the string's closing quote");
    at += 1;
    return JSON.parse(open + '"');
  }

  function readEntries(close, readEntry) {
    if (take(close)) return;
    do {
      match(SPACE);
      const start = at;
      const pointer = readEntry();
      places.set(pointer, { start, end: at });
    } while (take(","));
    if (!take(close)) fail(`a comma or ${close}`);
  }

  function readValue(pointer, depth) {
    if (depth > MOST_DEPTH) fail(`at most ${MOST_DEPTH} levels of nesting`);
    if (take("{")) {
      const members = new Map();
      readEntries("}", () => {
        const key = readString();
        if (!take(":")) fail("a colon");
        members.set(key, readValue(pointer + pointerStep(key), depth + 1));
        return pointer + pointerStep(key);
      });
      return members;
    }
    if (take("[")) {
      const items = [];
      readEntries("]", () => {
        items.push(readValue(`${pointer}/${items.length}`, depth + 1));
        return `${pointer}/${items.length - 1}`;
      });
      return items;
    }
    if (text[at] === '"') return readString();
    const number = match(NUMBER);
    return number ? new Numeral(number) : JSON.parse(match(WORD) || fail("a value"));
  }

  match(SPACE);
  const start = at;
  const value = readValue("", 0);
  places.set("", { start, end: at });
  match(SPACE);
  if (at < text.length) fail("the end of the text");
  return { value, places };
}
