// Finds out which model is served. It waits for a server that is loading, and asks for the token if one is needed.

import { byId } from "./dom.js";
import { BASE_URL, modelName, setToken } from "./server.js";

const RETRY_MILLISECONDS = 2000;

export class Connection {
  baseUrl = BASE_URL;
  model = "any";
  needsToken = false;
  #onChange;
  #retry;

  /** `onChange` is called when `model` or `needsToken` may have changed. */
  constructor(onChange) {
    this.#onChange = onChange;
    byId("sign-in").addEventListener("submit", (event) => {
      event.preventDefault();
      const token = byId("token").value.trim();
      // No other text can be a token, and a browser throws on some of it in a header.
      setToken(/^[!-~]+$/.test(token) ? token : "");
      byId("token").value = "";
      this.check("That is not this server's token.");
    });
  }

  async check(note = "The page sends it only to this server, and forgets it when you leave.") {
    clearTimeout(this.#retry);
    try {
      byId("model").textContent = this.model = await modelName();
      this.#closeSignIn();
    } catch (error) {
      if (error.status === 401) this.#askForToken(note);
      else this.#wait(error);
    }
    this.#onChange();
  }

  #askForToken(note) {
    this.needsToken = true;
    byId("model").textContent = "Waiting for the token";
    byId("token-note").textContent = note;
    byId("sign-in").hidden = false;
    byId("token").focus();
  }

  #closeSignIn() {
    if (byId("sign-in").contains(document.activeElement)) byId("run").focus();
    byId("sign-in").hidden = true;
  }

  #wait(error) {
    byId("model").textContent = `Waiting: ${error.message}`;
    this.#retry = setTimeout(() => this.check(), RETRY_MILLISECONDS);
  }
}
