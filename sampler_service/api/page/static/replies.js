// The two panes. Each shows a reply as it streams, and then says how it ended.

import { element, strong } from "./dom.js";
import { describeOverruled } from "./preferences.js";
import { TokenView } from "./tokens.js";

const CUT_BY = {
  max_tokens: "It reached Max tokens, so raise that.",
  max_context: "It filled the model's context.",
  max_output_tokens: "It reached the server's limit, --max-output-tokens.",
  stop_loops: "The model was only repeating itself.",
};

export class Pane {
  #root;

  constructor(root) {
    this.#root = root;
  }

  part(name) {
    return this.#root.querySelector(`.${name}`);
  }

  clear() {
    this.part("text").replaceChildren();
    this.say("");
  }

  say(text) {
    this.#setStatus("status", text);
  }

  warn(title, text) {
    this.#setStatus("status notice bad", strong(title), " ", text);
  }

  /** Show a stream's choices as they come, and throw whatever the stream throws. */
  async follow(choices) {
    const text = this.part("text");
    this.say("Writing…");
    this.#root.ariaBusy = "true";
    try {
      for await (const choice of choices) {
        const isAtEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 8;
        this.add(choice);
        if (isAtEnd) text.scrollTop = text.scrollHeight;
        if (choice.finish_reason) this.finish(choice);
      }
    } finally {
      this.#root.ariaBusy = null;
    }
  }

  add(choice) {
    this.part("text").append(choice.text);
  }

  finish(choice, summary = "Finished.") {
    if (choice.finish_reason !== "length") this.say(summary);
    else this.warn("Cut off.", `This reply is unfinished. ${CUT_BY[choice.cut_by] ?? ""}`);
  }

  #setStatus(className, ...nodes) {
    this.part("status").className = className;
    this.part("status").replaceChildren(...nodes);
  }
}

export class GuidedPane extends Pane {
  #view = new TokenView(this.part("text"));
  #calls = [];

  clear() {
    super.clear();
    this.#view.clear();
    this.#calls = [];
    this.part("findings").replaceChildren();
    this.part("thought").replaceChildren();
    this.part("thought").hidden = true;
  }

  add({ delta, logprobs }) {
    if (delta.reasoning) {
      this.part("thought").hidden = false;
      this.part("thought").append(delta.reasoning);
    }
    for (const entry of logprobs.content) this.#view.add(entry);
    for (const piece of delta.tool_calls ?? []) {
      const { name, arguments: json, input } = piece.function ?? piece.custom;
      this.#calls[piece.index] ??= { name, text: "" };
      this.#calls[piece.index].text += json ?? input;
    }
  }

  finish(choice) {
    const findings = this.part("findings");
    for (const { name, text } of choice.finish_reason === "tool_calls" ? this.#calls : []) {
      findings.append(element("li", {}, strong("Call "), element("code", {}, `${name}(${text})`)));
    }
    for (const value of choice.overruled) {
      this.#view.markOverruled(value);
      findings.append(element("li", { className: "overruled-value" }, ...describeOverruled(value)));
    }
    const { all, forced } = this.#view.counts;
    const counts = `${all} ${all === 1 ? "token" : "tokens"}, ${forced} forced`;
    super.finish(choice, `Finished: ${counts}. Point at a token to see what the model preferred.`);
  }
}
