// Failures with their causes: one program's, and those of requests that reached no program.

import { getProgram } from "./api.js";
import { byId, html, setText, showRows } from "./dom.js";
import { count, moment } from "./format.js";
import { follow } from "./refresh.js";
import { isOwner, signIn } from "./sign-in.js";

let shownKey = null;
let shownName = null;

const inWords = (cause) => cause.replaceAll("_", " ");

function makeFailure({ cause, model, message, run }, name) {
  const where = [model !== name && model, run && "in a run"].filter(Boolean).join(", ");
  const heading = html(
    "div",
    { class: "heading" },
    html("strong", {}, inWords(cause)),
    html("span", { class: "repeats" }),
    html("span", { class: "quiet" }, where),
    html("time"),
  );
  return html("li", {}, heading, html("p", {}, message ?? ""));
}

function fillFailure(item, { time, first_time: firstTime, count: repeats }) {
  const stamp = item.querySelector("time");
  setText(item.querySelector(".repeats"), repeats > 1 ? `× ${count(repeats)}` : "");
  setText(stamp, moment(time));
  stamp.dateTime = new Date(time * 1000).toISOString();
  stamp.title = repeats > 1 ? `The first was at ${moment(firstTime)}.` : "";
}

function showRecent(list, recent, name) {
  const keyOf = (each) => [each.model, each.cause, each.message, each.first_time];
  showRows(list, recent, keyOf, (each) => makeFailure(each, name), fillFailure);
}

function showOwn(recent) {
  showRecent(byId("recent"), recent, shownName);
  byId("withheld").hidden = isOwner() || recent.every(({ message }) => message !== null);
}

// The list of programs has only the newest of each.
const fetchRecent = follow(getProgram, (program) => program && showOwn(program.failures.recent));

export function showFailures({ name, entries, failures: { total, causes, recent } }) {
  byId("failures").hidden = !entries && total === 0;
  setText(byId("failure-count"), total ? `${count(total)} since the server started` : "None");
  showRows(
    byId("causes"),
    Object.entries(causes).sort((a, b) => b[1] - a[1]),
    ([cause]) => cause,
    ([cause]) => html("li", {}, `${inWords(cause)} `, html("strong")),
    (item, [, times]) => setText(item.lastChild, count(times)),
  );
  const key = JSON.stringify([name, isOwner()]);
  shownName = name;
  if (key !== shownKey || total === 0) showOwn(recent);
  shownKey = key;
  fetchRecent(total > 0 ? name : null);
}

export function showStrays({ total, recent }) {
  byId("strays").hidden = total === 0;
  setText(byId("stray-count"), `${count(total)} failed`);
  showRecent(byId("stray-list"), recent, null);
}

byId("withheld").querySelector("button").addEventListener("click", signIn);
