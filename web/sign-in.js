// Asks the user for the server's token, and knows whether it is the owner's.

import { Refusal, explain, forgetToken, getOverview, hasToken, keepToken } from "./api.js";
import { byId, setText } from "./dom.js";
import { refresh } from "./refresh.js";

const REFUSED = "The server refused that token.";

const dialog = byId("sign-in");
const form = dialog.querySelector("form");
const account = byId("account");
let owner = false;
let question = null;

export const isOwner = () => owner;

export function showAccount(isOwners) {
  owner = isOwners;
  account.hidden = false;
  setText(account, owner ? "Sign out" : "Sign in");
}

// Gives whether a token was accepted. The page goes on behind the form, unless it is locked.
function ask({ needsOwner, complaint = "" }) {
  question?.settle(false);
  setText(byId("sign-in-title"), needsOwner ? "Sign in as the owner" : "This server is locked");
  setText(byId("refusal"), complaint);
  byId("cancel").hidden = !needsOwner;
  if (!dialog.open) dialog.showModal();
  return new Promise((settle) => (question = { needsOwner, settle }));
}

function answer(isAccepted) {
  question?.settle(isAccepted);
  question = null;
  form.reset();
  dialog.close();
}

// A token is kept only once it has been accepted, so a wrong one cannot lock the page.
async function tryToken(event) {
  event.preventDefault();
  const token = byId("token").value.trim();
  const asked = question;
  try {
    const { server } = await getOverview(token);
    if (asked !== question) return;
    if (asked.needsOwner && !server.owner) throw new Refusal(401);
    keepToken(token);
    showAccount(server.owner);
    answer(true);
    refresh();
  } catch (error) {
    setText(byId("refusal"), error.status === 401 ? REFUSED : explain(error));
    byId("token").select();
  }
}

// For a server that answers nothing without one.
export async function askForToken() {
  const complaint = hasToken() ? REFUSED : "";
  forgetToken();
  showAccount(false);
  await ask({ needsOwner: false, complaint });
}

// Gives whether the user is now the owner.
export const signIn = async () => owner || ask({ needsOwner: true });

export async function asOwner(act) {
  if (await signIn()) return act();
  throw new Refusal(401, "This needs the owner's token.");
}

form.addEventListener("submit", tryToken);
byId("cancel").addEventListener("click", () => answer(false));
dialog.addEventListener("close", () => dialog.open || answer(false));

account.addEventListener("click", () => {
  if (!owner) return signIn();
  forgetToken();
  showAccount(false);
  refresh();
});
