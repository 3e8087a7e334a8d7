// The list of programs.

import { fragmentOf, narrow } from "./choice.js";
import { byId, html, setText, showRows } from "./dom.js";
import { amount, counted, duration } from "./format.js";

// After the name and the state. Each takes a program and its latest sample.
const COLUMNS = {
  "Calls/s": (_, sample) => amount(sample?.calls),
  p99: (_, sample) => duration(sample?.tail),
  Errors: ({ failures }) => amount(failures.total),
};

const table = byId("programs").querySelector("table");
const body = table.tBodies[0];
const filter = byId("filter");
let redraw = () => {};

table.tHead.rows[0].append(
  ...["", ...Object.keys(COLUMNS)].map((title) => html("th", { scope: "col" }, title)),
);

export function showState(node, { state, ready }) {
  node.dataset.state = state === "running" && !ready ? "starting" : state;
  setText(node, node.dataset.state);
}

function makeRow({ name }) {
  const link = html("a", { href: fragmentOf(name) }, name);
  const first = html("td", {}, link, html("span", { class: "state" }));
  const row = html("tr", { "data-name": name }, first, ...Object.keys(COLUMNS).map(() => html("td")));
  row.addEventListener("click", ({ target }) => target === link || link.click());
  return row;
}

function fillRow(row, program, sample, isChosen) {
  const [first, ...cells] = row.cells;
  showState(first.lastChild, program);
  first.firstChild.ariaCurrent = isChosen ? "page" : null;
  row.classList.toggle("chosen", isChosen);
  Object.values(COLUMNS).forEach((text, index) => setText(cells[index], text(program, sample)));
  cells.at(-1).classList.toggle("bad", program.failures.total > 0);
}

export function showPrograms(programs, chosen, history) {
  redraw = () => showPrograms(programs, chosen, history);
  const wanted = filter.value.trim().toLowerCase();
  const found = programs.filter(({ name }) => name.toLowerCase().includes(wanted));
  const lack = programs.length ? "No program has that in its name." : "No programs are loaded.";
  setText(byId("no-programs"), found.length ? "" : lack);
  setText(table.rows[0].cells[0], counted(found.length, "program"));
  byId("programs").hidden = found.length === 0;
  const fill = (row, program) =>
    fillRow(row, program, history.samplesOf(program.name).at(-1), program === chosen);
  showRows(body, found, ({ name }) => name, makeRow, fill);
}

export const linkOf = (name) =>
  [...body.rows].find((row) => row.dataset.name === name)?.querySelector("a");

// The arrows go through the list, and choose too if the program is shown beside it.
byId("list").addEventListener("keydown", (event) => {
  const stops = [filter, ...body.querySelectorAll("a")];
  const from = stops.indexOf(event.target);
  const next = stops[from + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
  if (event.key === "Enter" && from === 0) stops[1]?.click();
  if (from < 0 || !next || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  next.focus();
  if (next !== filter && !narrow.matches) location.replace(next.href);
});
filter.addEventListener("input", () => redraw());
