// The form that tries a call.

import { explain, generate } from "./api.js";
import { byId, html, showOnce } from "./dom.js";
import { count, duration } from "./format.js";
import { sizeOf, typeOf, zerosFor } from "./ports.js";

const MOST_ZEROS = 200_000;
const MOST_VARYING_ZEROS = 64;
const MOST_CHARACTERS = 4000;

const form = byId("call");
const button = form.querySelector("button");
let program = null;
let current = null;

// The bounds are always served, but may be too long to read.
function shorten(inputs) {
  if (inputs.every((port) => !port.axes || sizeOf(port) <= MOST_VARYING_ZEROS)) return inputs;
  return inputs.map((port) => ({
    ...port,
    shape: port.shape.map((length, axis) => (port.axes?.[axis] ? 1 : length)),
  }));
}

function makeField(port, example) {
  const size = sizeOf(example);
  const box = html("textarea", { rows: size > 16 ? 4 : 1, spellcheck: false, required: "" });
  box.value = size <= MOST_ZEROS ? JSON.stringify(zerosFor(example)) : "";
  const label = html("label", {}, port.name, " ", html("code", {}, typeOf(port)), box);
  return { name: port.name, box, label };
}

function showOutcome(outcome, answer, isBad = false) {
  const more = answer.length - MOST_CHARACTERS;
  byId("outcome").textContent = outcome;
  byId("answer").classList.toggle("bad", isBad);
  byId("answer").textContent =
    more > 0 ? `${answer.slice(0, MOST_CHARACTERS)}… (${count(more)} more characters)` : answer;
}

// As for `rota call --session`: digits are a number, unless they are in double quotes.
function writeSessionId(text) {
  const isNumber = /^(0|[1-9]\d*)$/.test(text) && BigInt(text) < 2n ** 64n;
  return isNumber ? text : JSON.stringify(text.replace(/^"(.*)"$/, "$1"));
}

function writeSession() {
  const { session, start, end } = form.elements;
  if (byId("session").hidden || !session.value) return [];
  const flags = `"sequence_start":${start.checked},"sequence_end":${end.checked}`;
  return [`"parameters":{"sequence_id":${writeSessionId(session.value)},${flags}}`];
}

// The text goes as it was typed, which keeps every digit.
function writeBody(fields) {
  const members = fields.map(({ name, box }) => {
    try {
      JSON.parse(box.value);
    } catch (error) {
      throw new SyntaxError(`"${name}" is not JSON: ${error.message}`);
    }
    return `${JSON.stringify(name)}:${box.value}`;
  });
  return `{${[...members, ...writeSession()].join(",")}}`;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { name, fields, abandon } = current;
  const began = performance.now();
  button.disabled = true;
  showOutcome("Calling…", "");
  try {
    const answer = await generate(name, writeBody(fields), abandon.signal);
    showOutcome(`Answered in ${duration((performance.now() - began) / 1000)}`, answer);
    form.elements.start.checked = form.elements.end.checked = false;
  } catch (error) {
    if (abandon.signal.aborted) return;
    showOutcome("Failed", error instanceof SyntaxError ? error.message : explain(error), true);
  }
  button.disabled = false;
});

// What was typed stays until the entry or its inputs change.
function showEntry() {
  const { model, inputs } = program.entries[form.elements.entry.selectedIndex];
  const key = JSON.stringify([model, inputs]);
  if (key === current?.key) return;
  current?.abandon.abort();
  const fields = shorten(inputs).map((example, index) => makeField(inputs[index], example));
  current = { key, name: model, fields, abandon: new AbortController() };
  byId("inputs").replaceChildren(...fields.map(({ label }) => label));
  button.disabled = false;
  showOutcome("", "");
}

form.elements.entry.addEventListener("change", showEntry);

export function showCall(chosen) {
  program = chosen;
  form.hidden = !program.entries;
  if (form.hidden) return;
  const names = program.entries.map(({ name }) => name);
  showOnce(form.elements.entry, [program.name, names], () =>
    names.map((name) => html("option", name === "main" ? { selected: "" } : {}, name)),
  );
  byId("entry-choice").hidden = names.length < 2;
  byId("session").hidden = !program.sessions;
  showEntry();
}
