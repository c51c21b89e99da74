// The examples. Each gets a right answer from the default model, which tests/page/test_browser.py checks.

export const EXAMPLES = [
  {
    name: "A record",
    kind: "json",
    prompt: "Extract the contact as JSON.\n\nAna Silva runs our Lisbon office. Her number is (351) 21 555 0142.",
    source: `{
  "type": "object",
  "properties": {
    "name": {"type": "string"},
    "city": {"type": "string"},
    "phone": {"type": "string", "pattern": "^[0-9]{12}$"}
  },
  "required": ["name", "city", "phone"]
}`,
  },
  {
    name: "A sentence by regex",
    kind: "regex",
    prompt: "When did the Berlin Wall fall?",
    source: String.raw`The wall fell on [A-Z][a-z]+ [0-9]{1,2}, [0-9]{4}\.`,
  },
  {
    name: "A label",
    kind: "choice",
    prompt: "Which language is this?\n\nO comboio para Lisboa parte às nove horas.",
    source: "French\nItalian\nPortuguese\nSpanish",
  },
  {
    name: "SQL in Lark",
    kind: "grammar",
    prompt:
      "The table staff has the columns name, city and salary. " +
      "Write SQL for the names of the staff with a salary over 50000.",
    source: `start: "SELECT " column " FROM staff WHERE " column " " OPERATOR " " value ";"
column: "name" | "city" | "salary"
value: /[0-9]+/ | /'[A-Za-z ]+'/
OPERATOR: "=" | "<" | ">"`,
  },
  {
    name: "A list in GBNF",
    kind: "grammar",
    prompt: "List the three largest planets of the solar system, largest first.",
    source: String.raw`root ::= "1. " planet "\n2. " planet "\n3. " planet
planet ::= "Mercury" | "Venus" | "Earth" | "Mars" |
           "Jupiter" | "Saturn" | "Uranus" | "Neptune"`,
  },
  {
    name: "A tool call",
    kind: "tools",
    prompt: "What is the weather in Oslo, in Celsius?",
    source: `[{
  "type": "function",
  "function": {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "parameters": {
      "type": "object",
      "properties": {"city": {"type": "string"}, "unit": {"enum": ["celsius", "fahrenheit"]}},
      "required": ["city", "unit"]
    }
  }
}]`,
  },
  {
    name: "A tagged answer",
    kind: "structural_tag",
    prompt: "What is 12 times 12? Put the number between <answer> and </answer>.",
    source: `{
  "type": "tag",
  "begin": "<answer>",
  "content": {"type": "regex", "pattern": "[0-9]+"},
  "end": "</answer>"
}`,
  },
];
