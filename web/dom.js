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
