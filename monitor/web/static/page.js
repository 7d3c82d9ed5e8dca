// Polls the monitor's state, and passes it to each part of the page.

import { getJson, RequestError, token } from "./api.js";
import {
  $,
  clearWithdrawn,
  createElement,
  formatCount,
  formatNumber,
  getDisplayedRows,
  hasChanged,
  selectTab,
} from "./dom.js";
import { refreshLabels } from "./labels.js";
import { setProxyEditor } from "./prompt.js";
import { getReviewContext, showQueues } from "./review/review.js";
import { showCorrections } from "./views/corrections.js";
import { showDays } from "./views/days.js";
import { showHeadlines } from "./views/headlines.js";
import { showModelStore } from "./views/models.js";
import { showRules } from "./views/rules.js";
import { showStatistics } from "./views/statistics.js";

const POLL_MS = 1000;
const HIDDEN_POLL_MS = 10_000;
const VIEW_REFRESH_MS = 5000;
/** The function that loads each view, by the id of its element. The state has all that `desk` shows. */
const VIEW_LOADERS = { desk: null, rules: showRules, learning: showModelStore, days: showDays };

const selection = { view: "desk", traffic: "", facet: "" };
let viewLoadTime = -Infinity;
let pollTimer;
let pollCount = 0;

/** A later call supersedes one that is still waiting for its response. */
async function pollState() {
  clearTimeout(pollTimer);
  const pollNumber = ++pollCount;
  try {
    const { traffic, facet } = selection;
    const context = getReviewContext();
    const showing = [context.story?.row, ...getDisplayedRows()].filter(Boolean);
    // A hidden tab still clears withdrawn text, but lets its lease expire.
    const open = document.hidden ? "" : (context.story?.id ?? "");
    const state = await getJson("state", { traffic, facet, open, showing });
    await refreshLabels(state.vocabularies, state.traffic);
    if (pollNumber !== pollCount) return;
    await showState(state, context);
  } catch (error) {
    if (error.status === 401) return showLogin();
    if (!(error instanceof RequestError)) console.error(error);
    showStatus("down", error.status ? error.message : "The monitor does not answer");
  }
  if (pollNumber === pollCount) pollTimer = setTimeout(pollState, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
}

async function showState(state, context) {
  $("#login").hidden = true;
  showHeader(state);
  const hidden = state.hidden.map(([status, stories]) => `${formatNumber(stories)} ${status}`).join(", ");
  $("#hidden").textContent = hidden && `Not public, so hidden: ${hidden}`;
  setProxyEditor(state.editor);
  clearWithdrawn(state.withdrawn);
  showStatistics(state);
  showCorrections(state);
  showQueues(state, context);
  await showHeadlines(state);
  if (!document.hidden && performance.now() - viewLoadTime > VIEW_REFRESH_MS) {
    viewLoadTime = performance.now();
    await VIEW_LOADERS[selection.view]?.(state);
  }
}

function showHeader(state) {
  showView(selection.view);
  $("#traffic").hidden = !state.traffics.includes("replay");
  selectTab($("#traffic"), state.traffic);
  if (hasChanged($("#facets"), state.facets)) {
    $("#facets").replaceChildren(...state.facets.map((value) => createElement("button", { value }, value || "main")));
  }
  $("#facets").hidden = state.facets.length < 2;
  selectTab($("#facets"), state.facet);
  if (hasChanged($("#alerts"), state.alerts)) {
    $("#alerts").replaceChildren(...state.alerts.map((text) => createElement("p", { className: "banner" }, text)));
  }
  // A lag of up to one second of labels is normal.
  const isLagging = state.behind > Math.max(10, state.rates.at(-2));
  if (state.behind === null) showStatus("down", "Waiting for Kafka");
  else if (isLagging) showStatus("behind", `${formatCount(state.behind, "message", "messages")} behind`);
  else showStatus("current", "Up to date");
}

function showView(name) {
  selectTab($("#view"), name);
  $("#view").hidden = !name;
  for (const id of Object.keys(VIEW_LOADERS)) $(`#${id}`).hidden = id !== name;
}

function showStatus(className, textContent) {
  if ($("#status").textContent !== textContent) Object.assign($("#status"), { className, textContent });
}

function showLogin() {
  showView("");
  $("#login").hidden = false;
  $("#login-error").textContent = token.get() ? "That is not the token." : "";
  $("#token").focus();
  showStatus("", "");
}

$("#login").onsubmit = (event) => {
  event.preventDefault();
  token.set($("#token").value.trim());
  $("#login").hidden = true;
  pollState();
};
for (const [name, tabs] of Object.entries({ view: $("#view"), traffic: $("#traffic"), facet: $("#facets") })) {
  tabs.onclick = ({ target }) => {
    if (!target.matches("button")) return;
    selectTab(tabs, (selection[name] = target.value));
    showView(selection.view);
    viewLoadTime = -Infinity;
    pollState();
  };
}
// A clicked button would keep the focus, and Enter would press it again instead of deciding the story.
document.addEventListener("click", ({ detail, target }) => {
  if (detail > 0) target.closest("button")?.blur();
});
document.addEventListener("visibilitychange", () => document.hidden || pollState());
pollState();
