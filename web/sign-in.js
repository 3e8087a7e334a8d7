// Asks the user for the server's token.

import { forgetToken, hasToken, keepToken } from "./api.js";
import { byId } from "./dom.js";

const form = byId("sign-in");
const field = byId("token");
let settle = null;

// Gives null if the user cancels, or if a later question takes the form.
function ask(title, wasRefused, mayCancel) {
  settle?.(null);
  form.querySelector("h2").textContent = title;
  byId("refusal").textContent = wasRefused ? "The server refused that token." : "";
  byId("cancel").hidden = !mayCancel;
  form.classList.toggle("floating", mayCancel);
  form.hidden = false;
  field.focus();
  return new Promise((resolve) => {
    settle = (token) => {
      form.reset();
      form.hidden = true;
      resolve(token);
    };
  });
}

export async function askForToken() {
  const wasRefused = hasToken();
  forgetToken();
  const token = await ask("This server needs its token", wasRefused, false);
  if (token) keepToken(token);
}

// Gives the token without keeping it. The page goes on behind the form.
export const askForOwnersToken = (wasRefused) =>
  ask("This needs the owner's token", wasRefused, true);

form.addEventListener("submit", (event) => {
  event.preventDefault();
  settle(field.value.trim());
});
byId("cancel").addEventListener("click", () => settle(null));
