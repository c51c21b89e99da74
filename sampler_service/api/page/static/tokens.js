// The guided reply's text as the model wrote it, a token at a time, with its marks and its tooltips.
//
// The whole text is one stop for the Tab key, and the arrow keys move within it.

import { element } from "./dom.js";
import { describeToken } from "./preferences.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

export class TokenView {
  #box;
  #decoder;
  #tokens; // for each entry of `logprobs`: its node, and its text with that text's offset in the reply
  #tabStop;

  constructor(box) {
    this.#box = box;
    box.addEventListener("keydown", (event) => this.#move(event));
    this.clear();
  }

  clear() {
    hideTooltip();
    this.#box.replaceChildren();
    this.#decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    this.#tokens = [];
    this.#tabStop = null;
  }

  get counts() {
    return { all: this.#tokens.length, forced: this.#tokens.filter((token) => token.isForced).length };
  }

  add(entry) {
    // A character may be split among tokens. It is shown with the last of them.
    const text = this.#decoder.decode(Uint8Array.from(entry.bytes), { stream: true });
    const node = element("span", { className: entry.forced ? "token forced" : "token", tabIndex: -1 }, text);
    const last = this.#tokens.at(-1);
    const token = { node, text, start: last ? last.start + last.text.length : 0, isForced: entry.forced, overruled: [] };
    const describe = () => showTooltip(node, describeToken(entry, token.overruled));
    node.addEventListener("mouseenter", describe);
    node.addEventListener("focus", describe);
    node.addEventListener("focus", () => this.#setTabStop(node));
    node.addEventListener("mouseleave", hideTooltip);
    node.addEventListener("blur", hideTooltip);
    this.#tokens.push(token);
    this.#box.append(node);
    if (text && !this.#tabStop) this.#setTabStop(node);
  }

  /** Mark one entry of the reply's `overruled`. A value that was left out has no tokens, and gets no mark. */
  markOverruled(value) {
    const tokens = this.#tokens.slice(value.token_start ?? 0, value.token_end ?? 0);
    // The first and the last token may also hold the punctuation around the value, which stays unmarked.
    const held = tokens.map((token) => token.text).join("");
    const spellings = [JSON.stringify(value.text).slice(1, -1), value.text];
    const spelling = spellings.find((each) => held.includes(each)) ?? held;
    for (const token of tokens) {
      const start = tokens[0].start + held.indexOf(spelling) - token.start;
      const [from, to] = [Math.max(start, 0), Math.max(start + spelling.length, 0)];
      const marked = token.text.slice(from, to);
      if (!marked) continue;
      token.overruled.push(value);
      const mark = element("mark", { className: "overruled" }, marked);
      token.node.replaceChildren(token.text.slice(0, from), mark, token.text.slice(to));
    }
  }

  #setTabStop(node) {
    if (this.#tabStop) this.#tabStop.tabIndex = -1;
    this.#tabStop = node;
    node.tabIndex = 0;
  }

  #move(event) {
    const shown = this.#tokens.filter((token) => token.text);
    const at = shown.findIndex((token) => token.node === event.target);
    const isMarked = (token) => token.isForced || token.overruled.length > 0;
    const targets = {
      ArrowLeft: shown[at - 1],
      ArrowRight: shown[at + 1],
      ArrowUp: shown.slice(0, at).findLast(isMarked),
      ArrowDown: shown.slice(at + 1).find(isMarked),
      Home: shown[0],
      End: shown.at(-1),
    };
    if (!(event.key in targets) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    targets[event.key]?.node.focus();
  }
}
