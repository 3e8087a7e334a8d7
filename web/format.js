// Figures as text. One that is not known is a dash.

const known = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

// Each unit is a size and a name, from the smallest up.
const inUnits = (...units) =>
  known((value) => {
    const [size, name] = units.findLast(([size]) => value >= size) ?? units[0];
    return value === 0 ? "0" : `${Number((value / size).toPrecision(3))} ${name}`;
  });

export const count = known((value) => value.toLocaleString("en"));
export const amount = known((value) => short.format(value));
export const percent = known((share) => `${Math.round(share * 100)}%`);
export const bytes = inUnits([1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]);
export const duration = inUnits([1e-9, "ns"], [1e-6, "µs"], [1e-3, "ms"], [1, "s"]);

export function age(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, name] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${name}`;
}

// "a2" comes before "a10".
export const inOrder = new Intl.Collator("en", { numeric: true }).compare;

export const describeFile = (file) => `${file.name} (${bytes(file.size)})`;
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

// Of seconds since 1970. Today's need no date.
export function moment(seconds) {
  const date = new Date(seconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
}

// The server's messages are in lower case, and have no full stop.
export const sentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1)}.`;
