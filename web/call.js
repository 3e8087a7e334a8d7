// The form that tries a call.

import { callPathOf, explain, generate, hasToken } from "./api.js";
import { showCurl } from "./curl.js";
import { byId, html, pickFile, setText, showOnce, showOutcome } from "./dom.js";
import { count, describeFile, duration } from "./format.js";
import { kindOf, makeFields, readAsJson } from "./inputs.js";
import { refresh } from "./refresh.js";

const MOST_CHARACTERS = 4000;

const form = byId("call");
const button = byId("send");
const drafts = new Map(); // by model: what was typed and picked, until its inputs change
let program = null;
let draft = null;
let underWay = null;
let hadToken = false;

function showAnswer(outcome, answer, isBad = false) {
  const more = answer.length - MOST_CHARACTERS;
  const cut = more > 0 ? `${answer.slice(0, MOST_CHARACTERS)}… (${count(more)} more characters)` : answer;
  setText(byId("outcome"), outcome);
  showOutcome(byId("answer"), cut, isBad);
}

// As for `rota call --session`: digits are a number, unless they are in double quotes.
function writeSessionId(text) {
  const isNumber = /^(0|[1-9]\d*)$/.test(text) && BigInt(text) < 2n ** 64n;
  return isNumber ? text : JSON.stringify(text.replace(/^"(.*)"$/, "$1"));
}

function readSession() {
  const { session, start, end } = form.elements;
  if (byId("session").hidden || !session.value) return null;
  return { sequence_id: session.value, sequence_start: start.checked, sequence_end: end.checked };
}

function writeParameters({ sequence_id: id, ...flags }) {
  return `"parameters":{"sequence_id":${writeSessionId(id)},${JSON.stringify(flags).slice(1)}`;
}

// A file has an object of all the inputs, or the value of the only one.
function writeMembers({ fields, text }) {
  if (text?.startsWith("{")) return [text.slice(1, -1).trim()].filter(Boolean);
  return fields.map(({ name, read }) => `${JSON.stringify(name)}:${text ?? read()}`);
}

// With `fileName` if the body is all of that file. Throws a SyntaxError.
function writeRequest() {
  const { model, file, text } = draft;
  const path = callPathOf(model);
  const session = readSession();
  const query = session ? `?${new URLSearchParams(session)}` : "";
  if (file && text === null) return { path: path + query, body: file, fileName: file.name };
  const members = [...writeMembers(draft), ...(session ? [writeParameters(session)] : [])];
  return { path, body: `{${members.join(",")}}` };
}

function showRequest() {
  hadToken = hasToken();
  byId("inputs").hidden = Boolean(draft.file);
  byId("body-file").hidden = !draft.file;
  setText(byId("body-file").firstChild, draft.file ? describeFile(draft.file) : "");
  try {
    showCurl(writeRequest());
  } catch (error) {
    showCurl(null, error.message);
  }
}

function noteFile(error) {
  showAnswer("", error?.message ?? "", true);
  showRequest();
}

// The server reads .npy and .npz itself.
async function useFile(into, file) {
  const text = (await kindOf(file)) === "json" ? await readAsJson(file) : null;
  if (text !== null && !text.startsWith("{") && into.fields.length > 1)
    throw new SyntaxError(`${file.name}: it must be an object, with each input by name`);
  Object.assign(into, { file, text });
}

async function send(event) {
  event.preventDefault();
  if (underWay) return;
  const { signal } = (underWay = new AbortController());
  const began = performance.now();
  button.ariaDisabled = true;
  showAnswer("Calling…", "");
  try {
    const answer = await generate(writeRequest(), signal);
    showAnswer(`Answered in ${duration((performance.now() - began) / 1000)}`, answer);
    const { start, end } = form.elements;
    start.checked = end.checked;
    end.checked = false;
  } catch (error) {
    if (signal.aborted) return;
    // A browser will not send a file that has changed since it was picked.
    const hint = error instanceof TypeError && draft.file ? " If the file has changed, pick it again." : "";
    showAnswer("Failed", error instanceof SyntaxError ? error.message : explain(error) + hint, true);
  }
  underWay = null;
  button.ariaDisabled = false;
  showRequest();
  refresh();
}

function showEntry() {
  const { model, inputs, writes_state: writesState } = program.entries[form.elements.entry.selectedIndex];
  const key = JSON.stringify(inputs);
  setText(byId("call-effect"), writesState ? "It changes the state." : "");
  if (drafts.get(model)?.key !== key)
    drafts.set(model, { key, model, fields: makeFields(inputs, noteFile), file: null, text: null });
  if (drafts.get(model) === draft) return;
  draft = drafts.get(model);
  underWay?.abort();
  underWay = null;
  button.ariaDisabled = false;
  byId("inputs").replaceChildren(...draft.fields.map(({ node }) => node));
  byId("pick").hidden = inputs.length === 0;
  noteFile(null);
}

// One of its own, so that the first call works and disturbs no client.
function offerSession() {
  const { session, start, end } = form.elements;
  session.value = `try-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
  start.checked = true;
  end.checked = false;
}

export function showCall(chosen) {
  const isNew = chosen.name !== program?.name;
  if (isNew) offerSession();
  program = chosen;
  form.hidden = !program.entries?.length;
  if (form.hidden) return;
  const names = program.entries.map(({ name }) => name);
  showOnce(form.elements.entry, [program.name, names], () =>
    names.map((name) => html("option", name === "main" ? { selected: "" } : {}, name)),
  );
  byId("entry-choice").hidden = names.length < 2;
  byId("session").hidden = !program.sessions;
  showEntry();
  if (isNew || hadToken !== hasToken()) showRequest();
}

form.addEventListener("submit", send);
form.addEventListener("input", showRequest);
form.elements.entry.addEventListener("change", showEntry);
byId("pick").addEventListener("click", () => {
  const into = draft;
  pickFile(".json,.npy,.npz", (file) => useFile(into, file).then(noteFile, noteFile));
});
byId("body-file").lastElementChild.addEventListener("click", () => {
  Object.assign(draft, { file: null, text: null });
  noteFile(null);
  byId("pick").focus();
});
