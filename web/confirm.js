// Asks before something is interrupted or lost.

import { byId, setText } from "./dom.js";

const dialog = byId("confirm");

// Gives null if the user declines, and otherwise `{ resets }`.
export function confirm({ question, consequence, verb, isGrave = false, mayReset = false }) {
  setText(byId("question"), question);
  setText(byId("consequence"), consequence);
  setText(byId("agree"), verb);
  byId("agree").classList.toggle("grave", isGrave);
  byId("reset").checked = false;
  byId("reset").parentElement.hidden = !mayReset;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    const answer = () => resolve(dialog.returnValue ? { resets: byId("reset").checked } : null);
    dialog.addEventListener("close", answer, { once: true });
  });
}
