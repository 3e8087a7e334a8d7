// One program's recent crashes, the latest first.

import { byId, html, setText, showRows } from "./dom.js";
import { count, moment } from "./format.js";

function makeCrash({ time, cause }) {
  const stamp = html("time", { datetime: new Date(time * 1000).toISOString() });
  return html("li", {}, html("span", {}, cause), stamp);
}

export function showCrashes({ crashes, recent_crashes: recent }) {
  const part = crashes > recent.length ? `the last ${recent.length} of ` : "";
  byId("crash-card").hidden = crashes === 0;
  setText(byId("crash-count"), part + count(crashes));
  const fill = (item, { time }) => setText(item.lastChild, moment(time));
  showRows(byId("crashes"), recent, (crash) => crash, makeCrash, fill);
}
