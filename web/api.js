// Requests to the server, with its token if the user has given one.

const TOKEN_KEY = "rota-token";
const PATIENCE_MS = 5000;
const PLACING_PATIENCE_MS = 180_000; // machines may have to fetch the program and its state

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;
export const keepToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);
export const forgetToken = () => sessionStorage.removeItem(TOKEN_KEY);

// The server answered, and said no. Any other error means that it did not answer.
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const explain = (error) =>
  error instanceof Refusal ? error.message : "The server is unreachable.";

async function ask(path, { token = sessionStorage.getItem(TOKEN_KEY), ...options } = {}) {
  const headers = {};
  if (token) headers.Authorization = `Bearer ${token}`;
  if (options.body) headers["Content-Type"] = "application/json";
  const signal = options.signal ?? AbortSignal.timeout(PATIENCE_MS);
  const reply = await fetch(path, { ...options, headers, signal });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  throw new Refusal(reply.status, body?.error ?? `HTTP status ${reply.status}`);
}

export const getOverview = async () => (await ask("rota/programs")).json();
export const getFleet = async () => (await ask("rota/fleet")).json();

// Ends when the change is done. A `token` is sent in place of the one that is kept.
export async function place(name, wish, token) {
  const path = `rota/programs/${encodeURIComponent(name)}/placement`;
  const signal = AbortSignal.timeout(PLACING_PATIENCE_MS);
  await (await ask(path, { method: "PUT", body: JSON.stringify(wish), token, signal })).text();
}

// Takes and gives JSON as text, since JavaScript's numbers would round 64-bit integers.
export async function generate(name, body, signal) {
  const path = `v2/models/${encodeURIComponent(name)}/generate`;
  return (await ask(path, { method: "POST", body, signal })).text();
}

// With `keepalive`, a request outlives its page.
export async function setInputs(name, inputs, keepalive) {
  const path = `rota/programs/${encodeURIComponent(name)}/inputs`;
  await (await ask(path, { method: "PUT", body: JSON.stringify(inputs), keepalive })).text();
}

// The latest run: its number, its outputs with their `bytes`, and in a fleet each part's machine.
export async function getLatest(name) {
  const reply = await ask(`rota/programs/${encodeURIComponent(name)}/latest?binary=true`);
  const body = await reply.arrayBuffer();
  let offset = Number(reply.headers.get("Inference-Header-Content-Length") ?? body.byteLength);
  const { parameters, outputs } = JSON.parse(new TextDecoder().decode(body.slice(0, offset)));
  for (const output of outputs) {
    const end = offset + output.parameters.binary_data_size;
    output.bytes = body.slice(offset, end);
    offset = end;
  }
  const renderers = parameters.machines ? parameters.machines.split(",").map(Number) : [];
  return { epoch: parameters.epoch, run: parameters.run, outputs, renderers };
}
