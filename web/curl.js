// The curl command that makes a call, for a POSIX shell.

import { contentTypeOf, hasToken } from "./api.js";
import { byId, setText } from "./dom.js";
import { count } from "./format.js";

// A longer body goes on standard input, since the system limits the length of an argument.
const MOST_IN_AN_ARGUMENT = 2000;
const MOST_SHOWN = 4000;

let command = "";

const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// JSON needs no tab or line break, and a terminal would act on those and on any other control.
const flatten = (json) =>
  json
    .replace(/[\t\r\n][\t\r\n ]*/g, " ")
    .replace(/[\x7f-\x9f]/g, (each) => `\\u00${each.charCodeAt(0).toString(16)}`);

function writeBody({ body, fileName }) {
  if (fileName) return `--data-binary ${quote(`@./${fileName}`)}`;
  if (body.length <= MOST_IN_AN_ARGUMENT) return `-d ${quote(flatten(body))}`;
  return `--data-binary @- <<'EOF'\n${flatten(body)}\nEOF`;
}

function write(request) {
  const lines = [
    `curl ${quote(new URL(request.path, location.href).href)}`,
    hasToken() && '-H "Authorization: Bearer $ROTA_TOKEN"',
    `-H ${quote(`Content-Type: ${contentTypeOf(request.body)}`)}`,
    writeBody(request),
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}

// Takes a request, or else why there is none.
export function showCurl(request, complaint = "") {
  command = request ? write(request) : "";
  const isCut = command.length > MOST_SHOWN;
  const hints = [
    complaint,
    isCut && `Copy takes all ${count(command.length)} characters.`,
    request?.fileName && "Run it in the file's directory.",
    request && hasToken() && "If requests need a token, set ROTA_TOKEN to it.",
  ];
  const text = isCut ? `${command.slice(0, MOST_SHOWN)}…` : command;
  if (text !== byId("curl").textContent) setText(byId("copied"), "");
  setText(byId("curl"), text);
  setText(byId("curl-hint"), hints.filter(Boolean).join(" "));
  byId("copy").disabled = !request;
}

// navigator.clipboard exists only over HTTPS and on loopback. This works everywhere.
function copy(text) {
  const give = (event) => {
    event.preventDefault();
    event.clipboardData.setData("text/plain", text);
  };
  document.addEventListener("copy", give);
  getSelection().selectAllChildren(byId("curl")); // Safari copies only with a selection
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", give);
  if (isCopied) getSelection().removeAllRanges();
  return isCopied;
}

byId("copy").addEventListener("click", () =>
  setText(byId("copied"), copy(command) ? "Copied" : "Selected: copy it with the keyboard"),
);
