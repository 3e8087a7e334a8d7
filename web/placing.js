// The form that changes a program's placement.

import { explain, place } from "./api.js";
import { byId, html, showOnce } from "./dom.js";
import { asOwner } from "./sign-in.js";

// Each allows those before it.
const MODES = ["local", "pin", "split"];

const form = byId("placing");
const { mode, machine, spec, from, send } = form.elements;
const underWay = new Set();
let shown = null;

const option = (value) => html("option", { value }, value);

function showFields() {
  machine.parentElement.hidden = mode.value !== "pin";
  spec.parentElement.hidden = byId("spec-hint").hidden = mode.value !== "split";
  send.disabled = underWay.has(shown.name);
}

function report(name, outcome, refusal = "") {
  if (name !== shown.name) return;
  byId("placing-outcome").textContent = outcome;
  byId("placing-refusal").textContent = refusal;
  // It discards state, so it is offered only once the fleet has asked for it.
  from.parentElement.hidden = !refusal.includes("--from");
  from.value = "";
}

async function submit(event) {
  event.preventDefault();
  const { name } = shown;
  const specs = { local: "", pin: machine.value, split: spec.value.trim() };
  const wish = { mode: mode.value, spec: specs[mode.value], from: from.value };
  underWay.add(name);
  showFields();
  report(name, "Placing…");
  await asOwner(() => place(name, wish)).then(
    () => report(name, "Placed."),
    (error) => report(name, "", explain(error)),
  );
  underWay.delete(name);
  showFields();
}

function offer(select, values) {
  const chosen = select.value;
  showOnce(select, values, () => values.map(option));
  if (values.includes(chosen)) select.value = chosen;
}

// The form starts from the placement in force, and is the user's from then on.
export function showPlacing(placement, machines) {
  const isNew = placement.name !== shown?.name;
  shown = placement;
  offer(mode, MODES.slice(0, MODES.indexOf(placement.place) + 1));
  offer(machine, machines.map(({ name }) => name));
  offer(from, ["", ...machines.map(({ name }) => name)]);
  if (isNew) {
    mode.value = placement.mode;
    machine.selectedIndex = Math.max(machines.findIndex((m) => m.number === placement.owner), 0);
    spec.value = placement.mode === "split" ? placement.spec : "";
    report(placement.name, "");
  }
  showFields();
}

mode.addEventListener("change", showFields);
form.addEventListener("submit", submit);
