// `node use_vercel.mjs JOB` runs one job, and prints its result as JSON. The tasks are those of tasks.py.

import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const model = createOpenAI({ baseURL: "http://127.0.0.1:8000/v1", apiKey: "unused" })("granite");

const itemsLookedUp = [];
const getStock = tool({
  description: "Get the number of an item that are in stock.",
  inputSchema: z.object({ item: z.string() }),
  execute: async ({ item }) => {
    itemsLookedUp.push(item);
    return "417";
  },
});

const jobs = {
  async structured() {
    const { output } = await generateText({
      model,
      prompt: "Maria Lopez is 34 years old. Give her full name and age.",
      output: Output.object({ schema: z.object({ name: z.string(), age: z.int() }) }),
    });
    return output;
  },

  async tool_loop() {
    const { output } = await generateText({
      model,
      prompt: "How many lamps are in stock?",
      tools: { get_stock: getStock },
      stopWhen: stepCountIs(5),
      output: Output.object({ schema: z.object({ count: z.int() }) }),
    });
    return output;
  },

  async stream() {
    const prompt = "What is the capital of France? Answer in one sentence.";
    return Array.fromAsync(streamText({ model, prompt }).textStream);
  },

  // By default the SDK sends only the id of an earlier reply, which a server without state cannot look up.
  async second_turn() {
    const messages = [{ role: "user", content: "What is the capital of France? Answer in one sentence." }];
    const { response } = await generateText({ model, messages });
    messages.push(...response.messages, { role: "user", content: "And of Italy?" });
    const { text } = await generateText({ model, messages, providerOptions: { openai: { store: false } } });
    return text;
  },
};

const answer = await jobs[process.argv[2]]();
console.log(JSON.stringify({ answer, items_looked_up: itemsLookedUp }));
