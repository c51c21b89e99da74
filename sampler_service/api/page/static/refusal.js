// Shows why a constraint was refused, with its line and a mark at the place.

import { byId, element, strong } from "./dom.js";
import { parseJson, pointerStep } from "./json.js";
import { FormError } from "./request.js";

const CONTEXT = 80; // characters on each side of the mark

/** Whether an error is about the constraint itself, and not about a setting or the server. */
export function isRefusal(error) {
  const { code, param } = error.details ?? {};
  const namesConstraint = code === "invalid_argument" && /^(tools|structured_outputs)\b/.test(param);
  return error instanceof FormError || code === "constraint_refused" || namesConstraint;
}

function characterAt(source, start) {
  const [character = ""] = source.slice(start, start + 2);
  return { start, end: start + character.length };
}

/** A pointer may name a key that is missing, or lead through a `$ref`. Then the nearest value above it stands in. */
function placeOfPointer(source, pointer) {
  const { places } = parseJson(source);
  while (pointer && !places.has(pointer)) pointer = pointer.slice(0, Math.max(pointer.lastIndexOf("/"), 0));
  return places.get(pointer);
}

/** Return the start and the end of the fault in the source, in UTF-16 code units, or null if it has no place. */
function placeOf(error, { kind, source }) {
  if (error instanceof FormError) return error.offset === undefined ? null : characterAt(source, error.offset);
  const { pointer, param, position, line, column = 1 } = error.details;
  if (kind === "tools") {
    const inBody = pointer ?? (param ?? "").split(".").map(pointerStep).join("");
    return placeOfPointer(source, inBody.replace(/^\/tools/, ""));
  }
  // Beside a pointer, a position is into the string that the pointer names, and not into the JSON.
  if (kind === "json" || kind === "structural_tag") return pointer === undefined ? null : placeOfPointer(source, pointer);
  if (kind === "choice" || (position ?? line) === undefined) return null;
  // The server counts code points, and JavaScript counts an emoji as two.
  const lineStart = position === undefined ? source.split("\n", line - 1).join("\n").length + (line > 1) : 0;
  const before = [...source.slice(lineStart)].slice(0, position ?? column - 1).join("");
  return characterAt(source, lineStart + before.length);
}

function excerpt(source, { start, end }) {
  const linesBefore = source.slice(0, start).split("\n");
  const [rest] = source.slice(start).split("\n", 1);
  const [before, marked, after] = [linesBefore.at(-1), rest.slice(0, end - start), rest.slice(end - start)];
  const head = (text) => ([...text].length > CONTEXT ? [...text].slice(0, CONTEXT).join("") + "…" : text);
  const tail = (text) => ([...text].length > CONTEXT ? "…" + [...text].slice(-CONTEXT).join("") : text);
  return element(
    "pre",
    { className: "code" },
    element("span", { className: "line-number" }, `Line ${linesBefore.length}`),
    tail(before),
    element("mark", {}, head(marked) || " "),
    head(after),
  );
}

/** `form` is as it was when the request was made. */
export function showRefusal(error, form) {
  const [box, editor, place] = [byId("refusal"), byId("source"), placeOf(error, form)];
  box.replaceChildren(element("p", {}, strong("The constraint was refused: "), error.message));
  if (place) {
    const onclick = () => {
      editor.setSelectionRange(place.start, place.end);
      editor.focus();
    };
    box.append(excerpt(form.source, place), element("button", { type: "button", onclick }, "Go to the place"));
  }
  box.hidden = false;
  editor.ariaInvalid = "true";
}

export function clearRefusal() {
  byId("refusal").replaceChildren();
  byId("refusal").hidden = true;
  byId("source").ariaInvalid = null;
}
