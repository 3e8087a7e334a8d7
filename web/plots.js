// The plots of one program's samples.

import { byId, html, setText, showRows, svg } from "./dom.js";
import { amount, duration } from "./format.js";
import { SPAN_SECONDS } from "./history.js";

const PLOTS = [
  {
    title: "Per second",
    format: amount,
    lines: [
      { key: "calls", label: "calls", colour: "accent" },
      { key: "errors", label: "errors", colour: "bad", isOptional: true },
      { key: "runs", label: "runs", colour: "good", isOptional: true },
    ],
  },
  {
    title: "Latency",
    format: duration,
    lines: [
      { key: "median", label: "p50", colour: "accent" },
      { key: "tail", label: "p99", colour: "warm" },
    ],
  },
  {
    title: "Queue and compute",
    format: duration,
    lines: [
      { key: "queue", label: "queue", colour: "warm" },
      { key: "compute", label: "compute", colour: "accent" },
    ],
  },
  {
    title: "Batch size",
    format: amount,
    lines: [{ key: "batch", label: "mean", colour: "accent" }],
  },
];

const TOP = 14;
const HEIGHT = 64;
const LONGEST_JOIN_SECONDS = 5;

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10, 20].find((factor) => factor * power >= value * 1.05);
}

// A line breaks where a figure is missing, and a lone sample is a short dash.
function outline(samples, key, most) {
  let path = "";
  let previous = null;
  for (const sample of samples) {
    const isKnown = Number.isFinite(sample[key]);
    if (isKnown) {
      const x = SPAN_SECONDS + sample.time - samples.at(-1).time;
      const point = `${x.toFixed(2)} ${(HEIGHT * (1 - sample[key] / most)).toFixed(1)}`;
      const joins = previous && sample.time - previous.time <= LONGEST_JOIN_SECONDS;
      path += joins ? `L${point}` : `M${point}h-0.4h0.4`;
    }
    previous = isKnown ? sample : null;
  }
  return path;
}

function drawChart({ title, format }, lines, samples) {
  const values = lines.flatMap(({ key }) => samples.map((each) => each[key]));
  const known = values.filter(Number.isFinite);
  const most = roundUp(Math.max(0, ...known) || 1);
  const chart = svg("svg", { role: "img", "aria-label": `${title}, over the last minute` });
  const label = (text, x, y, anchor) => svg("text", { x, y, "text-anchor": anchor }, text);
  const scale = [];
  for (const share of [0, 0.5, 1]) {
    const y = TOP + HEIGHT * (1 - share) + 0.5;
    chart.append(svg("line", { x2: "100%", y1: y, y2: y }));
    if (share && known.length) scale.push(label(format(most * share), 0, y - 4, "start"));
  }
  if (!known.length) chart.append(label("No calls", "50%", TOP + HEIGHT / 2 - 8, "middle"));
  const viewBox = `0 -2 ${SPAN_SECONDS + 0.4} ${HEIGHT + 4}`;
  const paths = lines.map(({ key, colour }) =>
    svg("path", { class: colour, d: outline(samples, key, most) }),
  );
  chart.append(
    svg("svg", { y: TOP - 2, height: HEIGHT + 4, viewBox, preserveAspectRatio: "none" }, ...paths),
    ...scale,
    label(`${SPAN_SECONDS} s ago`, 0, TOP + HEIGHT + 15, "start"),
    label("now", "100%", TOP + HEIGHT + 15, "end"),
  );
  return chart;
}

function makePlot({ title }) {
  const caption = html("figcaption", {}, html("h3", {}, title), html("div", { class: "legends" }));
  return html("figure", { class: "card plot" }, caption, svg("svg"));
}

function fillPlot(figure, plot, samples) {
  const lines = plot.lines.filter(
    ({ key, isOptional }) => !isOptional || samples.some((each) => each[key] > 0),
  );
  showRows(
    figure.querySelector(".legends"),
    lines,
    ({ key }) => key,
    ({ colour }) => html("span", { class: `legend ${colour}` }),
    (legend, { key, label }) => setText(legend, `${label} ${plot.format(samples.at(-1)?.[key])}`),
  );
  figure.lastChild.replaceWith(drawChart(plot, lines, samples));
}

export function showPlots(samples) {
  const fill = (figure, plot) => fillPlot(figure, plot, samples);
  showRows(byId("plots"), PLOTS, ({ title }) => title, makePlot, fill);
}
