// Draws a program's latest picture, again and again.

import { explain, getLatest } from "./api.js";
import { byId } from "./dom.js";
import { count } from "./format.js";
import { showOutlines } from "./outlines.js";
import { shapeOf } from "./ports.js";

const PIXELS = {
  UINT8: { Values: Uint8Array, scale: 1 },
  FP32: { Values: Float32Array, scale: 255 },
};
const RETRY_MS = 500;

const canvas = byId("picture");

export function isPicture(port) {
  const [height, width, channels = 1, ...rest] = shapeOf(port);
  const fits = height > 0 && width > 0 && [1, 3, 4].includes(channels) && rest.length === 0;
  return fits && port.datatype in PIXELS;
}

function draw(output) {
  const [height, width, channels = 1] = shapeOf(output);
  const { Values, scale } = PIXELS[output.datatype];
  const values = new Values(output.bytes);
  const image = new ImageData(width, height);
  const { data } = image;
  const stride = channels === 1 ? 0 : 1;
  for (let from = 0, to = 0; to < data.length; from += channels, to += 4) {
    data[to] = values[from] * scale;
    data[to + 1] = values[from + stride] * scale;
    data[to + 2] = values[from + 2 * stride] * scale;
    data[to + 3] = channels === 4 ? values[from + 3] * scale : 255;
  }
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

// Asks no faster than the program runs or the screen refreshes, and not while the tab is hidden.
export async function watchPicture({ name, settings }, signal) {
  const periodMs = Math.min(1000 / Number(settings?.rate) || 0, RETRY_MS);
  let drawn = null;
  canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
  byId("frame").textContent = "";
  showOutlines([]);
  while (!signal.aborted) {
    let due = performance.now() + periodMs;
    try {
      const { epoch, run, outputs, renderers } = await getLatest(name);
      if (signal.aborted) return;
      const output = outputs.find(isPicture);
      const frame = `${epoch} ${run}`; // a number can come again in another epoch
      if (output && frame !== drawn) draw(output);
      drawn = frame;
      showOutlines(renderers);
      byId("frame").textContent = `frame ${count(run)}`;
    } catch (error) {
      if (signal.aborted) return;
      byId("frame").textContent = explain(error);
      due = performance.now() + RETRY_MS;
    }
    await new Promise((resolve) => setTimeout(resolve, due - performance.now()));
    await new Promise(requestAnimationFrame);
  }
}
