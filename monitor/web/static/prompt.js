// The dialog that asks for the editor's name, or for a confirmation.

import { $ } from "./dom.js";

const dialog = $("#ask");
let proxyEditor = null;
let resolvePrompt = null;

/** Resolves to whether the editor accepts. A confirmation needs Y, so that a stray Enter cannot accept it. */
function showPrompt(question, actionText, needsName) {
  $("#prompt").textContent = question;
  $("#yes kbd").textContent = needsName ? "Enter" : "Y";
  $("#yes span").textContent = actionText;
  Object.assign($("#name"), { hidden: !needsName, required: needsName, value: "" });
  dialog.showModal();
  $(needsName ? "#name" : "#prompt").focus();
  return new Promise((resolve) => (resolvePrompt = resolve));
}

export const confirmAction = (question, actionText) => showPrompt(question, actionText, false);

export function closePrompt(isAccepted = false) {
  dialog.close();
  resolvePrompt?.(isAccepted);
  resolvePrompt = null;
}

const getEditor = () => proxyEditor ?? localStorage.getItem("editor");

export function setProxyEditor(name) {
  proxyEditor = name;
  Object.assign($("#editor"), { textContent: getEditor() ?? "", hidden: !getEditor(), disabled: Boolean(proxyEditor) });
}

/** Return the editor's name, prompting once per browser. Null if the editor cancels. */
export async function ensureEditorName() {
  if (!getEditor() && (await showPrompt("Who is deciding? Your name goes with each decision.", "Save", true))) {
    localStorage.setItem("editor", $("#name").value.trim());
  }
  return getEditor();
}

dialog.onkeydown = (event) => {
  event.stopPropagation();
  if (event.key.toLowerCase() === "y" && $("#name").hidden) closePrompt(true);
};
dialog.oncancel = $("#no").onclick = () => closePrompt();
$("#ask form").onsubmit = (event) => {
  event.preventDefault();
  if ($("#name").hidden || $("#name").value.trim()) closePrompt(true);
};
$("#editor").onclick = () => {
  localStorage.removeItem("editor");
  setProxyEditor(null);
};
