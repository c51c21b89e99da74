// Joins the page's parts: a run sends the form's request twice, guided and unguided, and each pane follows one.

import { Connection } from "./connection.js";
import { byId, element } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { fillForm, readForm } from "./form.js";
import { clearRefusal, isRefusal, showRefusal } from "./refusal.js";
import { GuidedPane, Pane } from "./replies.js";
import { bodyOf, FormError } from "./request.js";
import { guidedReply, unguidedReply } from "./server.js";
import { SNIPPETS } from "./snippets.js";

const guided = new GuidedPane(byId("guided"));
const unguided = new Pane(byId("unguided"));
const connection = new Connection(showSnippet);
const exampleButtons = new Map();
let cancellation = new AbortController();
let lastRun = Promise.resolve();

function showSnippet() {
  try {
    byId("snippet").textContent = SNIPPETS[byId("language").value](bodyOf(readForm()), connection);
  } catch (error) {
    if (!(error instanceof FormError)) throw error;
    byId("snippet").textContent = `# Mend the constraint first: ${error.message}`;
  }
  byId("copy").textContent = "Copy";
}

async function copySnippet() {
  try {
    await navigator.clipboard.writeText(`${byId("snippet").textContent}\n`);
    byId("copy").textContent = "Copied";
  } catch {
    // Over plain HTTP, a browser gives the clipboard only to a page from localhost.
    getSelection().selectAllChildren(byId("snippet"));
    byId("copy").textContent = "Selected: press Ctrl+C";
  }
}

function showForm() {
  const form = readForm();
  for (const [example, button] of exampleButtons) {
    button.ariaPressed = String(["prompt", "kind", "source"].every((name) => example[name] === form[name]));
  }
  clearRefusal();
  showSnippet();
}

function showFailure(pane, error, form, signal) {
  if (signal.aborted) {
    pane.warn("Stopped.", "This reply is unfinished.");
  } else if (isRefusal(error)) {
    pane.say("Nothing was generated.");
    showRefusal(error, form);
  } else {
    pane.warn("Failed:", error.message);
    if (pane === guided && [0, 401, 503].includes(error.status)) connection.check();
  }
}

async function generate(form, signal) {
  clearRefusal();
  byId("stop").disabled = false;
  byId("guided").scrollIntoView({ block: "nearest" });
  async function show(pane, reply) {
    pane.clear();
    try {
      await pane.follow(reply(bodyOf(form), signal));
    } catch (error) {
      showFailure(pane, error, form, signal);
    }
  }
  await Promise.all([show(guided, guidedReply), show(unguided, unguidedReply)]);
  if (document.activeElement === byId("stop")) byId("run").focus();
  byId("stop").disabled = true;
}

/** Cancel any run that is under way, and start the next when that one has left the panes. */
function run() {
  cancellation.abort();
  cancellation = new AbortController();
  const [form, { signal }] = [readForm(), cancellation];
  lastRun = lastRun.catch(reportError).then(() => generate(form, signal));
}

for (const example of EXAMPLES) {
  const onclick = () => {
    fillForm(example);
    showForm();
    byId("request").requestSubmit();
  };
  exampleButtons.set(example, element("button", { type: "button", onclick }, example.name));
}
byId("examples").append(...exampleButtons.values());

byId("request").addEventListener("input", showForm);
byId("request").addEventListener("submit", (event) => {
  event.preventDefault();
  run();
});
byId("request").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  byId("request").requestSubmit();
});
byId("stop").addEventListener("click", () => cancellation.abort());
byId("language").addEventListener("input", showSnippet);
byId("copy").addEventListener("click", copySnippet);

fillForm(EXAMPLES[0]);
showForm();
guided.say("Press Run, or pick an example.");
connection.check();
