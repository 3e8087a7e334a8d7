// Polls the server, and shows what it says or why it does not.

import { Refusal, getFleet, getOverview, keptToken } from "./api.js";
import { findChosen, namedInAddress, narrow } from "./choice.js";
import { showControls } from "./controls.js";
import { hideDetails, showDetails } from "./details.js";
import { byId, setText } from "./dom.js";
import { showStrays } from "./failures.js";
import { age, inOrder } from "./format.js";
import { History } from "./history.js";
import { showMachines } from "./machines.js";
import { linkOf, showPrograms } from "./programs.js";
import { pause } from "./refresh.js";
import { askForToken, showAccount } from "./sign-in.js";

const POLL_MS = 1000;

const main = document.querySelector("main");
const history = new History();
let programs = [];
let fleet = null;
let lastHeard = null;
let listScroll = 0;

function showLink(text, state, trouble = "") {
  setText(byId("link"), text);
  byId("link").dataset.state = state;
  setText(byId("trouble"), trouble);
  byId("trouble").hidden = !trouble;
  main.classList.toggle("stale", Boolean(trouble));
}

function showChoice() {
  const chosen = findChosen(programs);
  const name = namedInAddress();
  document.title = chosen ? `${chosen.name} · Rota` : "Rota";
  main.classList.toggle("has-choice", Boolean(name));
  setText(byId("absent"), name && !chosen ? `No program named “${name}” is loaded.` : "");
  showPrograms(programs, chosen, history);
  showControls(programs, chosen);
  if (chosen) showDetails(chosen, history.samplesOf(chosen.name), fleet);
  else hideDetails();
}

// A program is shown from its top. Where it took the list's place, the focus and the scroll follow.
function navigate({ oldURL }) {
  const wasList = !main.classList.contains("has-choice");
  if (wasList) listScroll = scrollY;
  showChoice();
  scrollTo(0, narrow.matches && !namedInAddress() ? listScroll : 0);
  if (!narrow.matches) linkOf(namedInAddress())?.scrollIntoView({ block: "nearest" });
  else if (namedInAddress()) byId("name").focus({ preventScroll: true });
  else linkOf(namedInAddress(new URL(oldURL)))?.focus();
}

// An answer from before a sign-in or a sign-out would undo it.
async function getEverything() {
  const token = keptToken();
  const overview = await getOverview();
  if (token !== keptToken()) return getEverything();
  return { ...overview, fleet: overview.server.in_fleet ? await getFleet() : null };
}

function showOverview(overview) {
  const { address, version, uptime_seconds: uptime } = overview.server;
  history.add(overview);
  programs = overview.programs.toSorted((a, b) => inOrder(a.name, b.name));
  fleet = overview.fleet;
  lastHeard = new Date();
  setText(byId("server"), `${version} · ${address} · up ${age(uptime)}`);
  showLink("Live", "running");
  const isFirst = main.hidden;
  main.hidden = false;
  showAccount(overview.server.owner);
  showMachines(fleet);
  showStrays(overview.server.failures);
  showChoice();
  if (isFirst && !narrow.matches) linkOf(namedInAddress())?.scrollIntoView({ block: "nearest" });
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
  const rest = pause(POLL_MS);
  try {
    await getEverything().then(showOverview, showFailure);
  } finally {
    rest.then(poll);
  }
}

window.addEventListener("hashchange", navigate);
narrow.addEventListener("change", showChoice);
poll();
