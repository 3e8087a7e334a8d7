// Requests to the server, with its token if the user has given one.

const TOKEN_KEY = "rota-token";
const PATIENCE_MS = 5000;
const CONTROL_PATIENCE_MS = 180_000; // a change may wait for requests, or for other machines

export const keptToken = () => sessionStorage.getItem(TOKEN_KEY);
export const hasToken = () => keptToken() !== null;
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

// A body is JSON as text, or a file.
export const contentTypeOf = (body) =>
  typeof body === "string" ? "application/json" : "application/octet-stream";

export const pathOf = (name) => `rota/programs/${encodeURIComponent(name)}`;
export const callPathOf = (model) => `v2/models/${encodeURIComponent(model)}/generate`;

async function ask(path, { token = keptToken(), ...options } = {}) {
  const headers = {};
  if (token) headers.Authorization = `Bearer ${token}`;
  if (options.body) headers["Content-Type"] = contentTypeOf(options.body);
  const signal = options.signal ?? AbortSignal.timeout(PATIENCE_MS);
  const reply = await fetch(path, { ...options, headers, signal });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  throw new Refusal(reply.status, body?.error ?? `HTTP status ${reply.status}`);
}

// A `token` is sent in place of the one that is kept.
export const getOverview = async (token) => (await ask("rota/programs", { token })).json();
export const getFleet = async () => (await ask("rota/fleet")).json();
export const getProgram = async (name) => (await ask(pathOf(name))).json();
export const getProfile = async (name) => (await ask(`${pathOf(name)}/profile`)).json();
export const getSessions = async (name) => (await ask(`${pathOf(name)}/sessions`)).json();

// Ends when the change is done. An upload may take any time to send.
async function control(method, path, body) {
  const { signal: never } = new AbortController();
  const signal = body instanceof Blob ? never : AbortSignal.timeout(CONTROL_PATIENCE_MS);
  return (await ask(path, { method, body, signal })).json();
}

const resetting = (resets) => (resets ? "?reset=true" : "");

export const start = (name) => control("POST", `${pathOf(name)}/start`);
export const stop = (name) => control("POST", `${pathOf(name)}/stop`);
export const upload = (name, file, resets) => control("PUT", pathOf(name) + resetting(resets), file);
export const rollBack = (name, resets) =>
  control("POST", `${pathOf(name)}/rollback${resetting(resets)}`);
export const place = (name, wish) =>
  control("PUT", `${pathOf(name)}/placement`, JSON.stringify(wish));
export const endSession = (name, id) =>
  control("DELETE", `${pathOf(name)}/sessions?session=${encodeURIComponent(id)}`);

// Takes and gives JSON as text, since JavaScript's numbers would round 64-bit integers.
export const generate = async ({ path, body }, signal) =>
  (await ask(path, { method: "POST", body, signal })).text();

// With `keepalive`, a request outlives its page.
export async function setInputs(name, inputs, keepalive) {
  const path = `${pathOf(name)}/inputs`;
  await (await ask(path, { method: "PUT", body: JSON.stringify(inputs), keepalive })).text();
}

// The latest run: its number, its outputs with their `bytes`, and in a fleet each part's machine.
export async function getLatest(name) {
  const reply = await ask(`${pathOf(name)}/latest?binary=true`);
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
