// A program's inputs and outputs, as the server describes them.

// A batched program's ports start with an axis of -1, which a plain call leaves out.
export const shapeOf = ({ shape }) => shape.filter((length) => length >= 0);

export const sizeOf = (port) => shapeOf(port).reduce((size, length) => size * length, 1);

// An entry's port has the bounds as its shape, and `axes` names those that vary.
export function typeOf(port) {
  const lengths = shapeOf(port).map((length, axis) =>
    port.axes?.[axis] ? `${port.axes[axis]} ≤ ${length}` : length,
  );
  return `${port.datatype}[${lengths.join(", ")}]`;
}

export const zerosFor = (port) =>
  shapeOf(port).reduceRight(
    (inner, length) => Array(length).fill(inner),
    port.datatype === "BOOL" ? false : 0,
  );
