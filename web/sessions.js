// A program's sessions: how many for anyone, and which for the owner.

import { endSession, explain, getSessions } from "./api.js";
import { confirm } from "./confirm.js";
import { byId, html, setText, showOutcome, showRows } from "./dom.js";
import { age, bytes, count, inOrder } from "./format.js";
import { follow, refresh } from "./refresh.js";
import { isOwner, signIn } from "./sign-in.js";

const MOST_SHOWN = 50;
const MOST_POLLED = 5000; // a longer list is fetched once, and after a change that is made here

const card = byId("sessions");
const filter = byId("session-filter");
let name = null;
let sessions = null;

// As the server reads it: digits are a number, unless they are in double quotes.
const write = ({ id, is_number: isNumber }) => (isNumber ? id : `"${id}"`);

async function end(session) {
  const program = name;
  const answer = await confirm({
    question: `End the session ${write(session)}?`,
    consequence: "Its state is lost, and its client's calls are refused until it starts again.",
    verb: "End it",
    isGrave: true,
  });
  if (!answer) return;
  const complaint = await endSession(program, write(session)).then(() => "", explain);
  if (program !== name) return;
  showOutcome(byId("session-outcome"), complaint, true);
  if (!complaint) card.querySelector("h3").focus({ preventScroll: true });
  fetchSessions(name);
  refresh();
}

function makeRow(session) {
  const button = html("button", { class: "plain small", "aria-label": `End ${write(session)}` }, "End");
  button.addEventListener("click", () => end(session));
  return html("li", {}, html("code", {}, write(session)), html("span", { class: "quiet" }), button);
}

function showList() {
  const all = sessions ?? [];
  const found = all.filter(({ id }) => id.includes(filter.value.trim()));
  const more = found.length - MOST_SHOWN;
  const fill = (row, session) => setText(row.children[1], `idle ${age(session.idle_seconds)}`);
  showRows(byId("session-list"), found.slice(0, MOST_SHOWN), write, makeRow, fill);
  filter.hidden = all.length <= 8 && !filter.value && document.activeElement !== filter;
  const none = all.length && !found.length ? "No id has that in it." : "";
  setText(byId("session-note"), more > 0 ? `${count(more)} more are not shown.` : none);
}

// In the order of their ids, so that a row does not move from under the pointer with each call.
const fetchSessions = follow(getSessions, (answer, error) => {
  sessions = answer?.sessions.sort((a, b) => inOrder(a.id, b.id)) ?? null;
  showList();
  if (error) setText(byId("session-note"), explain(error));
});

export function showSessions(program) {
  const totals = program.sessions;
  const isListed = Boolean(totals) && isOwner();
  if (program.name !== name || !isListed) {
    sessions = null;
    filter.value = "";
    showOutcome(byId("session-outcome"), "");
    showList();
    fetchSessions(null);
  }
  name = program.name;
  card.hidden = !totals;
  if (!totals) return;
  setText(byId("session-count"), `${count(totals.count)} of ${count(totals.limit)}`);
  const expired = `${count(totals.expired)} expired after ${age(totals.idle_seconds)} idle`;
  setText(byId("session-facts"), totals.bytes ? `${bytes(totals.bytes)} of state · ${expired}` : expired);
  byId("sessions-locked").hidden = isListed || totals.count === 0;
  if (isListed && (!sessions || totals.count <= MOST_POLLED)) fetchSessions(name);
}

filter.addEventListener("input", showList);
byId("sessions-locked").querySelector("button").addEventListener("click", signIn);
