// The form: what it holds, and filling it with an example.

import { byId, element } from "./dom.js";
import { KINDS } from "./request.js";

const drafts = new Map(); // the last source of each kind, so that a change of kind loses no text
let shownKind;

export function readForm() {
  return {
    prompt: byId("prompt").value,
    kind: byId("kind").value,
    source: byId("source").value,
    mustCall: byId("must-call").checked,
    search: byId("search").checked,
    temperature: Number(byId("temperature").value),
    maxTokens: Number(byId("max-tokens").value),
  };
}

function showKind(kind, source) {
  drafts.set(shownKind, byId("source").value);
  byId("kind").value = shownKind = kind;
  byId("source").value = source ?? drafts.get(kind) ?? "";
  byId("kind-hint").textContent = KINDS[kind].hint;
  byId("must-call-setting").hidden = kind !== "tools";
}

export function fillForm({ prompt, kind, source }) {
  byId("prompt").value = prompt;
  showKind(kind, source);
}

byId("kind").append(...Object.entries(KINDS).map(([value, { name }]) => element("option", { value }, name)));
byId("kind").addEventListener("input", () => showKind(byId("kind").value));
