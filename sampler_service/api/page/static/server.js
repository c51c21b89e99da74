// Calls to the server that sent this page. The token is kept only here, in memory.

import { asJson } from "./literals.js";

// It is relative to the page, which a proxy may serve under a path of its own.
export const BASE_URL = new URL("v1", location.origin + location.pathname).href;

/** `details` are the fields of the API's error. `status` is 0 if there was no response, or a stream broke. */
export class ServerError extends Error {
  constructor(status, details) {
    super(details.message);
    this.status = status;
    this.details = details;
  }
}

let token = "";

export function setToken(text) {
  token = text;
}

/** A browser reports each failure of the network as a TypeError. */
function explained(error, message) {
  return error instanceof TypeError ? new ServerError(0, { message }) : error;
}

async function call(path, body, signal) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const options = body
    ? { method: "POST", headers: { ...headers, "Content-Type": "application/json" }, body: asJson(body) }
    : { headers };
  const response = await fetch(`${BASE_URL}/${path}`, { ...options, signal }).catch((error) => {
    throw explained(error, "the server cannot be reached");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null); // a proxy's own error need not be JSON
  const message = `the server answered with the status ${response.status}`;
  throw new ServerError(response.status, answer?.error?.message ? answer.error : { message });
}

/** Yield the choice in each of a stream's events, up to the one that has a `finish_reason`. */
async function* choices(path, body, signal) {
  const response = await call(path, { ...body, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const broken = "the connection broke before the reply was finished";
  let unread = "";
  let isFinished = false;
  for (;;) {
    const { value, done } = await reader.read().catch((error) => {
      throw explained(error, broken);
    });
    if (done) break;
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: {"))) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new ServerError(0, event.error);
      isFinished ||= Boolean(event.choices[0].finish_reason);
      yield event.choices[0];
    }
  }
  if (!isFinished) throw new ServerError(0, { message: broken });
}

export async function modelName() {
  return (await (await call("models")).json()).data[0].id;
}

export function guidedReply(body, signal) {
  return choices("chat/completions", { ...body, logprobs: true, top_logprobs: 5 }, signal);
}

/** The model continues the guided request's own prompt, with any schema or tools in it, but under no mask. */
export async function* unguidedReply(body, signal) {
  const { token_ids: prompt } = await (await call("chat/completions/render", body, signal)).json();
  const { temperature, max_tokens } = body;
  yield* choices("completions", { prompt, temperature, max_tokens, skip_special_tokens: false }, signal);
}
