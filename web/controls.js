// The owner's buttons: start, stop, upload and roll back, and the one that adds a program.

import { explain, rollBack, start, stop, upload } from "./api.js";
import { fragmentOf } from "./choice.js";
import { confirm } from "./confirm.js";
import { byId, pickFile, showOutcome } from "./dom.js";
import { describeFile } from "./format.js";
import { refresh } from "./refresh.js";
import { signIn } from "./sign-in.js";

const underWay = new Map(); // by name, what is being done
const outcomes = new Map(); // by name, how that ended
let programs = [];
let shown = null;

// One that has not loaded may have a stored state too.
const mayHaveState = ({ entries }) => !entries || entries.some((entry) => entry.reads_state);
const describeVersion = ({ version, kept_state: keptState }) =>
  `Version ${version} is loaded${keptState ? ", with the state that it had" : ""}.`;

// A button that is disabled outright would lose the focus.
function showButtons() {
  if (!shown) return;
  const { name, state, can_roll_back: canRollBack } = shown;
  byId("start").hidden = state === "running";
  byId("stop").hidden = state !== "running";
  for (const button of byId("controls").children)
    button.ariaDisabled = underWay.has(name) || (button.id === "rollback" && !canRollBack);
  byId("rollback").title = canRollBack ? "" : "It has no earlier version.";
  const [text, isBad] = underWay.has(name) ? [underWay.get(name)] : (outcomes.get(name) ?? [""]);
  showOutcome(byId("control-outcome"), text, isBad);
}

export function showControls(all, program) {
  if (program?.name !== shown?.name) outcomes.delete(shown?.name);
  const hadFocus = [byId("start"), byId("stop")].includes(document.activeElement);
  programs = all;
  shown = program;
  showButtons();
  if (hadFocus) byId(byId("stop").hidden ? "start" : "stop").focus({ preventScroll: true });
}

async function perform(name, doing, act, describe) {
  underWay.set(name, doing);
  showButtons();
  outcomes.set(name, await act().then((now) => [describe(now)], (error) => [explain(error), true]));
  underWay.delete(name);
  showButtons();
  refresh();
}

async function upgrade(program, file) {
  const { name } = program;
  const answer = await confirm({
    question: `Upgrade “${name}”?`,
    consequence: `${describeFile(file)} takes over if it loads. Otherwise nothing changes.`,
    verb: "Upgrade",
    mayReset: mayHaveState(program),
  });
  if (answer) await perform(name, "Uploading…", () => upload(name, file, answer.resets), describeVersion);
}

// As for `rota load`, its name is the file's stem.
async function add(file) {
  const name = file.name.replace(/(.)\.[^.]*$/, "$1");
  const existing = programs.find((program) => program.name === name);
  showOutcome(byId("add-outcome"), existing ? "" : `Loading ${file.name}…`);
  if (existing) {
    location.hash = fragmentOf(name);
    return upgrade(existing, file);
  }
  try {
    await upload(name, file, false);
    showOutcome(byId("add-outcome"), "");
    location.hash = fragmentOf(name);
    refresh();
  } catch (error) {
    showOutcome(byId("add-outcome"), explain(error), true);
  }
}

const ACTIONS = {
  start: ({ name }) => perform(name, "Starting…", () => start(name), () => "Started."),

  async stop({ name }) {
    const answer = await confirm({
      question: `Stop “${name}”?`,
      consequence: "Requests under way finish, and new ones are refused. Its state is kept.",
      verb: "Stop",
      isGrave: true,
    });
    if (answer) await perform(name, "Stopping…", () => stop(name), () => "Stopped.");
  },

  upload: (program) => pickFile(".rota", (file) => upgrade(program, file)),

  async rollback(program) {
    const { name } = program;
    const answer = await confirm({
      question: `Roll “${name}” back?`,
      consequence: "The file before this one takes over, as a new version. A second rollback undoes this one.",
      verb: "Roll back",
      mayReset: mayHaveState(program),
    });
    if (answer) await perform(name, "Rolling back…", () => rollBack(name, answer.resets), describeVersion);
  },

  add: () => pickFile(".rota", add),
};

for (const [id, act] of Object.entries(ACTIONS))
  byId(id).addEventListener("click", async () => {
    const program = shown;
    if (byId(id).ariaDisabled !== "true" && (await signIn())) act(program);
  });
