// Says what the model itself preferred, at one token or in one overruled value.

import { element, strong } from "./dom.js";

const LEAST_SHARE = 0.001;
const VISIBLE = { " ": "␣", "\n": "↵", "\r": "␍", "\t": "⇥" };

function percent(share) {
  if (share < LEAST_SHARE) return "<0.1%";
  return share > 1 - LEAST_SHARE && share < 1 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

/** Whitespace gets a symbol, except for a space between two words. */
function quoted(text) {
  return element("code", {}, text.replace(/^ +| +$|[\n\r\t]/g, (run) => VISIBLE[run[0]].repeat(run.length)));
}

function tokenName({ bytes }) {
  if (!bytes.length) return element("em", {}, "end or control token");
  try {
    return quoted(new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(Uint8Array.from(bytes)));
  } catch {
    return quoted(bytes.map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("")); // part of a character
  }
}

/** Return the nodes of a sentence on one entry of a reply's `overruled`. */
export function describeOverruled({ path, text, wanted, probability }) {
  const title = strong(path ? `Overruled in ${path}. ` : "Overruled. ");
  const wish = wanted ? ["The model wanted ", quoted(wanted)] : ["The model wanted to end the reply"];
  const outcome = text ? "" : " The value is empty, or was left out.";
  return [title, ...wish, ` but the mask took away ${percent(probability)} of the probability.${outcome}`];
}

/** Return the nodes of a tooltip on one entry of a reply's `logprobs`, and the overruled values that it is in. */
export function describeToken(entry, overruled) {
  const isTaken = (other) => other.logprob === entry.logprob && other.token === entry.token;
  const rated = entry.top_logprobs.some(isTaken) ? entry.top_logprobs : [...entry.top_logprobs, entry];
  const worthShowing = rated.filter((other) => isTaken(other) || Math.exp(other.logprob) >= LEAST_SHARE);
  const rows = worthShowing.map((other) =>
    element(
      "tr",
      { className: isTaken(other) ? "taken" : "" },
      element("td", {}, tokenName(other), isTaken(other) ? " ← written" : ""),
      element("td", {}, percent(Math.exp(other.logprob))),
    ),
  );
  const notes = overruled.map(describeOverruled);
  if (entry.forced) notes.push([strong("Forced. "), "The constraint allows no other text here."]);
  else if (entry.masked_mass >= LEAST_SHARE) notes.push([`At this token, ${percent(entry.masked_mass)} was masked.`]);
  return [
    ...notes.map((nodes) => element("p", {}, ...nodes)),
    element("p", { className: "hint" }, "What the model preferred at this token"),
    element("table", {}, ...rows),
  ];
}
