// The fleet's machines, and the name and colour by which the rest of the page knows each.

import { byId, html, setText, showOnce } from "./dom.js";

// From one machine's hue to the next: the golden angle keeps any few of them far apart.
const HUE_STEP = 137.5;
const FIRST_HUE = 205;

let machines = [];

export const nameOf = (number) =>
  machines.find((machine) => machine.number === number)?.name ?? `machine ${number}`;

// The policy forbids a style attribute, but not this.
export function tint(node, number) {
  node.style.setProperty("--machine", `hsl(${FIRST_HUE + number * HUE_STEP} 75% 68%)`);
  return node;
}

export const badgeOf = (number) => tint(html("span", { class: "badge" }, nameOf(number)), number);

// Another machine chose its url, which could be a script.
const isWebAddress = (url) => /^https?:\/\//i.test(url);

function stateOf({ member, reachable }) {
  if (!member && !reachable) return ["stopped", "away"];
  return reachable ? ["running", "reachable"] : ["failed", "unreachable"];
}

function describe(machine, own, leader) {
  const { number, reason, url } = machine;
  const [state, word] = stateOf(machine);
  const facts = [`number ${number}`, number === leader && "leader", number === own && "this one"];
  const heading = html(
    "div",
    { class: "heading" },
    badgeOf(number),
    html("span", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
    html("span", { class: "state", "data-state": state }, word),
  );
  const why = word === "away" ? "Its server has stopped, or has lost touch with etcd." : reason;
  const item = html("li", {}, heading, html("p", { class: "quiet" }, why));
  if (number !== own && word !== "away" && isWebAddress(url))
    heading.lastChild.before(html("a", { href: url, rel: "noreferrer" }, "Dashboard"));
  return tint(item, number);
}

// `fleet` is null on a lone server.
export function showMachines(fleet) {
  machines = fleet?.machines ?? [];
  byId("fleet").hidden = !fleet;
  if (!fleet) return;
  const { etcd, machine: own, leader } = fleet;
  setText(byId("fleet-name"), `${fleet.name} in the fleet “${fleet.fleet}”`);
  setText(byId("etcd"), etcd.connected ? "etcd connected" : "etcd not connected");
  byId("etcd").dataset.state = etcd.connected ? "running" : "failed";
  setText(byId("etcd-reason"), etcd.connected ? "" : etcd.reason);
  showOnce(byId("machines"), [machines, own, leader], () =>
    machines.map((machine) => describe(machine, own, leader)),
  );
}
