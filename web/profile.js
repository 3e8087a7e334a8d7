// Where a program's time goes. Asking has its worker measure, so this goes on asking only while the
// card is in view.

import { explain, getProfile } from "./api.js";
import { byId, html, setText, showRows } from "./dom.js";
import { count, duration, sentence } from "./format.js";
import { follow } from "./refresh.js";

const MOST_SHOWN = 10;

let shown = null;
let isInView = false;

new IntersectionObserver((changes) => (isInView = changes.at(-1).isIntersecting)).observe(
  byId("profile"),
);

function listParts({ lines, steps, seconds }) {
  const parts = [
    ...lines.map((each) => ({ ...each, label: `${each.file}:${each.line}` })),
    ...steps.map((each) => ({ ...each, label: `${each.op} ${each.name}`.trim() })),
  ].sort((a, b) => b.seconds - a.seconds);
  if (parts.length <= MOST_SHOWN) return parts;
  const first = parts.slice(0, MOST_SHOWN - 1);
  const rest = first.reduce((left, each) => left - each.seconds, seconds);
  return [...first, { label: "all the rest", seconds: Math.max(rest, 0) }];
}

const makeRow = ({ label }) =>
  html("li", {}, html("code", {}, label), html("span", { class: "quiet" }), html("strong"));

function show(profile, error) {
  const parts = profile ? listParts(profile) : [];
  showRows(byId("lines"), parts, ({ label }) => label, makeRow, (row, part) => {
    const share = profile.seconds > 0 ? (100 * part.seconds) / profile.seconds : 0;
    row.style.setProperty("--share", `${share}%`);
    setText(row.children[1], duration(part.seconds / Math.max(profile.tasks, 1)));
    setText(row.children[2], `${part.is_estimate ? "~" : ""}${share.toFixed(1)}%`);
  });
  const estimate = parts.some((part) => part.is_estimate) && "~ is a share of a step that spans several lines.";
  setText(byId("profile-size"), parts.length ? `per call or batch · ${count(profile.tasks)} timed` : "");
  setText(byId("profile-note"), error ? explain(error) : sentence(profile?.note) || estimate || "");
}

const fetchProfile = follow(getProfile, show);

export function showProfile({ name, version, entries }) {
  const key = JSON.stringify([name, version]);
  const isNew = key !== shown;
  shown = key;
  byId("profile").hidden = !entries;
  if (isNew) show(null);
  if (isNew || (isInView && !document.hidden)) fetchProfile(entries ? name : null);
}
