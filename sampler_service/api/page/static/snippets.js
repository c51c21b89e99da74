// A request's body as a program to paste. The token is never in one: it is read from GUIDERAIL_TOKEN.

import { asJson, asPythonArgument, pythonString } from "./literals.js";

const OPENAI_FIELDS = ["temperature", "max_tokens", "tools", "tool_choice"];

function python(body, { baseUrl, model, needsToken }) {
  const { messages, ...settings } = body;
  const fields = Object.entries(settings);
  const usual = fields.filter(([name]) => OPENAI_FIELDS.includes(name));
  const extra = fields.filter(([name]) => !OPENAI_FIELDS.includes(name));
  const key = needsToken ? 'os.environ["GUIDERAIL_TOKEN"]' : '"unused"';
  return [
    ...(needsToken ? ["import os", ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${JSON.stringify(baseUrl)}, api_key=${key})`,
    `prompt = ${pythonString(messages[0].content)}`,
    "reply = client.chat.completions.create(",
    asPythonArgument("model", model),
    '    messages=[{"role": "user", "content": prompt}],',
    ...usual.map(([name, value]) => asPythonArgument(name, value)),
    ...(extra.length ? [asPythonArgument("extra_body", Object.fromEntries(extra))] : []),
    ")",
    "choice = reply.choices[0]",
    'assert choice.finish_reason != "length", "the reply was cut off"',
    body.tools ? "print(choice.message.tool_calls or choice.message.content)" : "print(choice.message.content)",
  ].join("\n");
}

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl(body, { baseUrl, needsToken }) {
  // A shell expands nothing in a quoted here-document, and no line of JSON can be its closing word.
  return [
    `curl -sS --fail-with-body ${shellWord(`${baseUrl}/chat/completions`)} \\`,
    ...(needsToken ? ['  -H "Authorization: Bearer $GUIDERAIL_TOKEN" \\'] : []),
    "  -H 'Content-Type: application/json' --data-binary @- <<'END'",
    asJson(body),
    "END",
  ].join("\n");
}

export const SNIPPETS = { python, curl };
