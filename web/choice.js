// Which program is chosen. The address's fragment names it.

// As in style.css: there is room for the list or a program, but not both.
export const narrow = matchMedia("(max-width: 860px)");

let usual = null;

export const fragmentOf = (name) => `#${encodeURIComponent(name)}`;

// Empty if the address names none.
export function namedInAddress({ hash } = location) {
  try {
    return decodeURIComponent(hash.slice(1));
  } catch {
    return hash.slice(1);
  }
}

// With no name, a wide page shows the first, and keeps to it when another comes before it.
export function findChosen(programs) {
  const find = (wanted) => programs.find(({ name }) => name === wanted);
  if (namedInAddress() || narrow.matches) return find(namedInAddress());
  usual = (find(usual) ?? programs[0])?.name;
  return find(usual);
}
