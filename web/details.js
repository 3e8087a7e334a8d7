// All that is shown of the chosen program.

import { showCall } from "./call.js";
import { showCrashes } from "./crashes.js";
import { byId, setText } from "./dom.js";
import { count } from "./format.js";
import { isPicture, watchPicture } from "./picture.js";
import { showPlacement } from "./placement.js";
import { showPlots } from "./plots.js";
import { steer } from "./steering.js";

let live = null;

const describeSessions = (sessions) =>
  `${count(sessions.count)} of ${count(sessions.limit)} sessions, ${count(sessions.expired)} expired`;

function listFacts(program) {
  const facts = [
    `version ${program.version}`,
    program.pid && `worker ${program.pid}`,
    program.sandbox?.length && `sandbox: ${program.sandbox.join(", ")}`,
    program.batch_sizes?.length && `batches of ${program.batch_sizes.join(", ")}`,
    program.params && `parameters: ${count(program.params)}`,
    program.sessions && describeSessions(program.sessions),
    program.runs_by_itself && `overruns: ${count(program.overruns)}`,
    ...Object.entries({ ...program.settings }).map(([key, value]) => `${key}: ${value}`),
    ...Object.entries({ ...program.counters }).map(([key, value]) => `${key}: ${count(value)}`),
  ];
  return facts.filter(Boolean).join(" · ");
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
  setText(byId("facts"), listFacts(program));
  setText(byId("reason"), program.state === "failed" ? program.reason : "");
  showPlacement(program, fleet);
  showPlots(samples);
  showLive(program);
  showCall(program);
  showCrashes(program);
}
