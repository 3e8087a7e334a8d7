// All that is shown of the chosen program.

import { showCall } from "./call.js";
import { showCrashes } from "./crashes.js";
import { byId, html, setText, showRows } from "./dom.js";
import { showEntries } from "./entries.js";
import { showFailures } from "./failures.js";
import { bytes, count, counted, duration, percent } from "./format.js";
import { isPicture, watchPicture } from "./picture.js";
import { showPlacement } from "./placement.js";
import { showPlots } from "./plots.js";
import { showProfile } from "./profile.js";
import { showState } from "./programs.js";
import { showSessions } from "./sessions.js";
import { steer } from "./steering.js";

// Each takes a program and its latest sample.
const FIGURES = {
  Calls: ({ requests }) => count(requests.succeeded),
  Errors: ({ failures }) => count(failures.total),
  Crashes: ({ crashes }) => count(crashes),
  Queued: ({ queued }) => count(queued),
  "Mean queue": ({ requests }) => duration(requests.queue_seconds / requests.succeeded),
  "Mean compute": ({ requests }) => duration(requests.compute_seconds / requests.succeeded),
  CPU: (_, sample) => percent(sample?.cpu),
  Memory: (program) => bytes(program.pid ? program.memory_bytes : NaN),
};

let live = null;

function listFacts(program) {
  const { backend: _, ...settings } = program.settings ?? {};
  const facts = [
    program.version && `version ${program.version}`,
    program.kind,
    program.backend && `on ${program.backend}`,
    program.pid && `worker ${program.pid}`,
    program.sandbox?.length && `sandbox: ${program.sandbox.join(", ")}`,
    program.params && counted(program.params, "parameter"),
    ...Object.entries(settings).map(([key, value]) => `${key}: ${value}`),
    program.runs_by_itself && `overruns: ${count(program.overruns)}`,
    ...Object.entries({ ...program.counters }).map(([key, value]) => `${key}: ${count(value)}`),
  ];
  return facts.filter(Boolean);
}

// Each is an element, so that one which changes does not take the selection from the others.
function showFacts(program) {
  const make = (fact) => html("span", {}, fact);
  showRows(byId("facts"), listFacts(program), (fact) => fact, make, () => {});
}

function showFigures(program, sample) {
  showRows(
    byId("figures"),
    Object.keys(FIGURES),
    (title) => title,
    (title) => html("div", {}, html("dt", {}, title), html("dd")),
    (figure, title) => setText(figure.lastChild, FIGURES[title](program, sample)),
  );
}

function showLive(program) {
  const isLive =
    program?.kind === "frames" && program.runs_by_itself && program.outputs.some(isPicture);
  const key = isLive ? JSON.stringify([program.name, program.inputs, program.settings]) : null;
  byId("live").hidden = !isLive;
  if (key === live?.key) return;
  live?.end.abort();
  live = { key, end: new AbortController() };
  if (!isLive) return;
  watchPicture(program, live.end.signal);
  steer(program, live.end.signal);
}

export function hideDetails() {
  byId("program").hidden = true;
  showLive(null);
}

export function showDetails(program, samples, fleet) {
  byId("program").hidden = false;
  setText(byId("name"), program.name);
  showState(byId("state"), program);
  showFacts(program);
  byId("figures").hidden = byId("plots").hidden = !program.entries;
  showFigures(program, samples.at(-1));
  setText(byId("reason"), program.state === "failed" ? program.reason : "");
  showPlacement(program, fleet);
  showPlots(samples);
  showLive(program);
  showCall(program);
  showFailures(program);
  showCrashes(program);
  showEntries(program);
  showProfile(program);
  showSessions(program);
}
