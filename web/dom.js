// Builds elements. A string always becomes text, never markup.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Text that has not changed is left alone, so that it stays selected.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const shownKeys = new WeakMap();

// Makes the children again only when `key` has changed, so that focus and selection stay.
export function showOnce(node, key, makeChildren) {
  const text = JSON.stringify(key);
  if (shownKeys.get(node) === text) return;
  shownKeys.set(node, text);
  node.replaceChildren(...makeChildren());
}

const keptRows = new WeakMap();

// Gives the node a child for each item, in order. One that has the same key as before is the same
// element, and is not moved needlessly, so its focus and selection stay.
export function showRows(node, items, keyOf, make, fill) {
  const before = keptRows.get(node) ?? new Map();
  const rows = new Map();
  for (const item of items) {
    let key = JSON.stringify(keyOf(item));
    while (rows.has(key)) key += "+";
    rows.set(key, before.get(key) ?? make(item));
    fill(rows.get(key), item);
  }
  keptRows.set(node, rows);
  for (const [key, row] of before) if (!rows.has(key)) row.remove();
  let next = node.firstElementChild;
  for (const row of rows.values()) {
    if (row === next) next = next.nextElementSibling;
    else node.insertBefore(row, next);
  }
}

export function showOutcome(node, text, isBad = false) {
  setText(node, text);
  node.classList.toggle("bad", isBad);
}

// Calls `use` with the file that the user chooses, if any.
export function pickFile(accept, use) {
  const input = html("input", { type: "file", accept });
  input.addEventListener("change", () => input.files.length && use(input.files[0]));
  input.click();
}
