// The table of programs. The address's fragment names the chosen one.

import { byId, html, setText } from "./dom.js";
import { amount, bytes, count, duration, percent } from "./format.js";

// After the name and the state. Each takes a program and its latest sample.
const COLUMNS = {
  Kind: (program) => program.kind ?? "–",
  "Back end": (program) => program.backend || "–",
  "Calls/s": (_, sample) => amount(sample?.calls),
  p99: (_, sample) => duration(sample?.tail),
  Calls: ({ requests }) => count(requests.succeeded),
  Errors: ({ requests }) => count(requests.failed + requests.rejected),
  Queued: (program) => count(program.queued),
  Sessions: (program) => count(program.sessions?.count),
  CPU: (_, sample) => percent(sample?.cpu),
  Memory: (program) => bytes(program.memory_bytes),
  Crashes: (program) => count(program.crashes),
};

const table = byId("programs").querySelector("table");
const body = table.tBodies[0];
const fragmentOf = (name) => `#${encodeURIComponent(name)}`;

table.tHead.rows[0].append(
  ...["Program", "State", ...Object.keys(COLUMNS)].map((title) => html("th", {}, title)),
);

export const findChosen = (programs) =>
  programs.find(({ name }) => fragmentOf(name) === location.hash) ?? programs[0];

function makeRow({ name }) {
  const link = html("a", { href: fragmentOf(name) }, name);
  const cells = [html("td", {}, link), html("td", { class: "state" })];
  const row = html("tr", { "data-name": name }, ...cells);
  row.append(...Object.keys(COLUMNS).map(() => html("td")));
  row.addEventListener("click", () => (location.hash = link.hash));
  return row;
}

function fillRow(row, program, sample) {
  const [, stateCell, ...cells] = row.cells;
  const state = program.state === "running" && !program.ready ? "starting" : program.state;
  stateCell.dataset.state = state;
  setText(stateCell, state);
  Object.values(COLUMNS).forEach((text, index) => setText(cells[index], text(program, sample)));
}

// Rows are kept while the list stays the same, and so is the keyboard's focus.
export function showPrograms(programs, chosen, history) {
  byId("programs").hidden = programs.length === 0;
  byId("no-programs").hidden = programs.length > 0;
  const isSame =
    programs.length === body.rows.length &&
    programs.every(({ name }, index) => body.rows[index].dataset.name === name);
  if (!isSame) body.replaceChildren(...programs.map(makeRow));
  for (const [index, program] of programs.entries()) {
    fillRow(body.rows[index], program, history.samplesOf(program.name).at(-1));
    body.rows[index].setAttribute("aria-current", program === chosen);
  }
}
