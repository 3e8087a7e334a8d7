// Outlines each part of the live picture in the colour of the machine that rendered it.

import { byId, html, showOnce } from "./dom.js";
import { badgeOf, nameOf, tint } from "./machines.js";

const NO_MACHINE = 255;

const outlines = byId("outlines");
const toggle = byId("outline-switch");

// A run of parts from one machine has one label, since there may be no room for more.
function outline(number, part, renderers) {
  const label = number === renderers[part - 1] ? [] : [badgeOf(number)];
  return tint(html("div", {}, ...label), number);
}

// `renderers` has a machine for each part of the frame on the canvas, or none on a lone server.
export function showOutlines(renderers) {
  const { width, height } = byId("picture");
  const known = renderers.includes(NO_MACHINE) ? [] : renderers;
  toggle.parentElement.hidden = known.length === 0;
  outlines.style.aspectRatio = `${width} / ${height}`;
  showOnce(outlines, [known, known.map(nameOf)], () => known.map(outline));
}

toggle.addEventListener("change", () => (outlines.hidden = !toggle.checked));
