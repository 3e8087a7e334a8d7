// A program's entries, with the types of one request's inputs and outputs.

import { byId, html, setText, showOnce } from "./dom.js";
import { count } from "./format.js";
import { typeOf } from "./ports.js";

function listPorts(side, ports) {
  return ports.map((port, index) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, index === 0 ? side : ""),
      html("td", {}, port.name),
      html("td", {}, html("code", {}, typeOf(port))),
    ),
  );
}

function describe(entry) {
  const facts = [
    entry.kind === "iterative" && "iterative",
    entry.writes_state ? "changes the state" : entry.reads_state && "reads the state",
    entry.batch_sizes.length && `batches of ${entry.batch_sizes.join(", ")}`,
  ];
  const heading = html(
    "div",
    { class: "heading" },
    html("h4", {}, entry.model),
    html("span", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
  );
  const rows = [...listPorts("In", entry.inputs), ...listPorts("Out", entry.outputs)];
  return html("li", {}, heading, html("table", {}, ...rows));
}

export function showEntries({ entries = [] }) {
  byId("entries").hidden = entries.length === 0;
  setText(byId("entry-count"), entries.length > 1 ? count(entries.length) : "");
  showOnce(byId("entry-list"), entries, () => entries.map(describe));
}
