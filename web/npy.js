// Writes a .npy file as JSON, so that it can go in one body with a call's other inputs.

function readHalf(view, at, isLittle) {
  const bits = view.getUint16(at, isLittle);
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 1024 + fraction : 2 * fraction) * 2 ** (exponent - 25);
}

const by = (method) => (view, at, isLittle) => view[method](at, isLittle);
const pairOf = (read, size) => (view, at, isLittle) =>
  `[${write(read(view, at, isLittle))},${write(read(view, at + size, isLittle))}]`;

const READERS = {
  b1: (view, at) => view.getUint8(at) !== 0,
  i1: by("getInt8"),
  i2: by("getInt16"),
  i4: by("getInt32"),
  i8: by("getBigInt64"),
  u1: by("getUint8"),
  u2: by("getUint16"),
  u4: by("getUint32"),
  u8: by("getBigUint64"),
  f2: readHalf,
  f4: by("getFloat32"),
  f8: by("getFloat64"),
  c8: pairOf(by("getFloat32"), 4),
  c16: pairOf(by("getFloat64"), 8),
};

function write(value) {
  if (typeof value !== "number") return String(value);
  if (Object.is(value, -0)) return "-0.0";
  return Number.isFinite(value) ? String(value) : `"${value}"`;
}

// Throws a SyntaxError that says what is wrong with it.
export function npyToJson(buffer) {
  const view = new DataView(buffer);
  const isShort = buffer.byteLength < 12;
  const begin = isShort || view.getUint8(6) === 1 ? 10 : 12;
  const length = isShort ? 0 : begin === 10 ? view.getUint16(8, true) : view.getUint32(8, true);
  const header = new TextDecoder().decode(buffer.slice(begin, begin + length));
  const field = (key, value) => header.match(new RegExp(`['"]${key}['"]\\s*:\\s*${value}`));
  const [, lengths] = field("shape", "\\(([\\d\\s,L]*)\\)") ?? [];
  if (lengths === undefined) throw new SyntaxError("its .npy header is damaged");
  const [, order, type] = field("descr", "['\"]([<>|=]?)([a-z]\\d+)['\"]") ?? [];
  if (!READERS[type]) throw new SyntaxError("it must hold numbers or booleans");

  const shape = (lengths.match(/\d+/g) ?? []).map(Number);
  const strides = [];
  const axes = [...shape.keys()];
  let size = Number(type.slice(1));
  for (const axis of field("fortran_order", "True") ? axes : axes.reverse()) {
    strides[axis] = size;
    size *= shape[axis];
  }
  if (!(begin + length + size <= buffer.byteLength)) throw new SyntaxError("it is cut short");
  if (size === 0) return "[]";
  function from(axis, at) {
    if (axis === shape.length) return write(READERS[type](view, at, order !== ">"));
    const item = (_, index) => from(axis + 1, at + index * strides[axis]);
    return `[${Array.from({ length: shape[axis] }, item).join(",")}]`;
  }
  return from(0, begin + length);
}
