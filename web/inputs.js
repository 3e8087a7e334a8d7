// The fields of a call's inputs, and the files that may stand in for them.

import { html, pickFile } from "./dom.js";
import { bytes, describeFile } from "./format.js";
import { npyToJson } from "./npy.js";
import { sizeOf, typeOf, zerosFor } from "./ports.js";

const MOST_ZEROS = 200_000;
const MOST_VARYING_ZEROS = 64;
const MOST_CONVERTED_BYTES = 32 << 20;

// By its first bytes: "npy", "npz", or else "json".
export async function kindOf(file) {
  const start = String.fromCharCode(...new Uint8Array(await file.slice(0, 6).arrayBuffer()));
  return start === "\x93NUMPY" ? "npy" : start.startsWith("PK") ? "npz" : "json";
}

// Python writes NaN and Infinity with no quotes, and the server takes them so.
export function checkJson(text) {
  JSON.parse(text.replace(/\b(NaN|Infinity)\b/g, "0"));
  return text.trim();
}

// Throws a SyntaxError that names the file.
export async function readAsJson(file) {
  try {
    const kind = await kindOf(file);
    if (kind === "npz") throw new SyntaxError("a .npz has all of the inputs, and this is for one");
    if (kind === "npy" && file.size > MOST_CONVERTED_BYTES)
      throw new SyntaxError(`past ${bytes(MOST_CONVERTED_BYTES)}, put all of the inputs in a .npz`);
    const buffer = await file.arrayBuffer();
    if (kind === "npy") return npyToJson(buffer);
    const encoding = { 255: "utf-16le", 254: "utf-16be" }[new Uint8Array(buffer)[0]];
    const text = new TextDecoder(encoding).decode(buffer);
    try {
      return checkJson(text);
    } catch (error) {
      throw new SyntaxError(`it is not JSON, .npy or .npz (${error.message})`);
    }
  } catch (error) {
    throw new SyntaxError(`${file.name}: ${error.message}`);
  }
}

// The bounds are always served, but may be too long to read.
function shorten(inputs) {
  if (inputs.every((port) => !port.axes || sizeOf(port) <= MOST_VARYING_ZEROS)) return inputs;
  return inputs.map((port) => ({
    ...port,
    shape: port.shape.map((length, axis) => (port.axes?.[axis] ? 1 : length)),
  }));
}

function makeField(port, example, { mayHaveFile, onChange }) {
  const size = sizeOf(example);
  const box = html("textarea", { rows: size > 16 ? 3 : 1, spellcheck: false, autocapitalize: "off" });
  if (size <= MOST_ZEROS) box.value = JSON.stringify(zerosFor(example));
  else box.placeholder = "Too many numbers to type: choose a file";
  const label = html("label", {}, port.name, " ", html("code", {}, typeOf(port)), box);
  const chip = html("p", { class: "file", hidden: "" });
  const button = html("button", { type: "button", class: "link" });
  let fromFile = null;

  function use(file, text = null) {
    fromFile = text;
    box.hidden = Boolean(file);
    chip.hidden = !file;
    chip.textContent = file ? describeFile(file) : "";
    button.textContent = file ? "Remove" : "File…";
    button.ariaLabel = `${file ? "Remove the file" : "A file"} for ${port.name}`;
  }

  button.addEventListener("click", () => {
    const take = async (file) => use(file, await readAsJson(file));
    if (fromFile !== null) onChange(use(null));
    else pickFile(".json,.npy", (file) => take(file).then(onChange, onChange));
  });
  use(null);

  // The text goes as it was typed, which keeps every digit.
  function read() {
    try {
      return fromFile ?? checkJson(box.value);
    } catch (error) {
      throw new SyntaxError(`"${port.name}" is not JSON: ${error.message}`);
    }
  }

  const node = html("div", { class: "field" }, label, chip, mayHaveFile ? button : "");
  return { name: port.name, node, read };
}

// `onChange` is called when a file comes or goes, or with the error of one that cannot be used.
export const makeFields = (inputs, onChange) =>
  shorten(inputs).map((example, index) =>
    makeField(inputs[index], example, { mayHaveFile: inputs.length > 1, onChange }),
  );
