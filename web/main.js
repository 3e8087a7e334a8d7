// Polls the server, and shows what it says or why it does not.

import { Refusal, getFleet, getOverview } from "./api.js";
import { hideDetails, showDetails } from "./details.js";
import { byId, setText } from "./dom.js";
import { age } from "./format.js";
import { History } from "./history.js";
import { showMachines } from "./machines.js";
import { findChosen, showPrograms } from "./programs.js";
import { askForToken } from "./sign-in.js";

const POLL_MS = 1000;

const main = document.querySelector("main");
const history = new History();
let programs = [];
let fleet = null;
let lastHeard = null;

function showLink(text, state, trouble = "") {
  setText(byId("link"), text);
  byId("link").dataset.state = state;
  setText(byId("trouble"), trouble);
  byId("trouble").hidden = !trouble;
  main.classList.toggle("stale", Boolean(trouble));
}

function showChoice() {
  const chosen = findChosen(programs);
  showPrograms(programs, chosen, history);
  if (chosen) showDetails(chosen, history.samplesOf(chosen.name), fleet);
  else hideDetails();
}

async function getEverything() {
  const overview = await getOverview();
  return { ...overview, fleet: overview.server.in_fleet ? await getFleet() : null };
}

function showOverview(overview) {
  const { address, version, uptime_seconds: uptime } = overview.server;
  history.add(overview);
  programs = overview.programs.toSorted((a, b) => a.name.localeCompare(b.name));
  fleet = overview.fleet;
  lastHeard = new Date();
  setText(byId("server"), `${version} · ${address} · up ${age(uptime)}`);
  showLink("Live", "running");
  main.hidden = false;
  showMachines(fleet);
  showChoice();
}

async function showFailure(error) {
  const isRefusal = error instanceof Refusal;
  if (isRefusal && error.status === 401) {
    main.hidden = true;
    programs = [];
    showChoice();
    showLink("Locked", "stopped");
    await askForToken();
    return;
  }
  const what = isRefusal ? `The server refused: ${error.message}.` : "The server is unreachable.";
  const since = lastHeard ? ` These figures are from ${lastHeard.toLocaleTimeString()}.` : "";
  showLink(isRefusal ? "Refused" : "Unreachable", "failed", `${what}${since} Trying again…`);
}

// Time spent at the token's form counts as the pause.
async function poll() {
  const due = performance.now() + POLL_MS;
  try {
    await getEverything().then(showOverview, showFailure);
  } finally {
    setTimeout(poll, due - performance.now());
  }
}

window.addEventListener("hashchange", showChoice);
poll();
