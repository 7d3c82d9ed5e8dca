// The review pane: opens stories from a queue, steps through their facets, and handles the shortcuts.

import { catchRequestError, getJson, postJson } from "../api.js";
import { $, createButton, createSpan, selectTab } from "../dom.js";
import { formatLabels } from "../labels.js";
import { closePrompt } from "../prompt.js";
import { showArticle, showHistory } from "./article.js";
import { saveDecision, showOutcome } from "./decisions.js";
import { canDecide, isHeadlineInViewport, resetGuard } from "./guard.js";
import { clearChoices, offerLabels } from "./label_picker.js";

const EMPTY_TEXT = {
  audit: "Nothing to audit. Stories are drawn at random as the model in service labels them.",
  unsure: "The model is sure enough of every recent story.",
  replay: "Replayed stories are not queued. To review one, open it from the list.",
};
const MAX_SKIPPED = 2000;

let traffic = "live";
let queue = "audit";
let queueLengths = { audit: 0, unsure: 0 };
/** The displayed story. `from` is its queue, if any, and `done` has the facets that need no more review. */
let openStory = null;
let facetIndex = 0;
/** The `action` of the notice's button, and its `key`. While it is set, no story opens automatically. */
let notice = null;
let isBusy = false;
/** Incremented when a request ends, because a state that was requested earlier may be out of date. */
let requestCount = 0;
/** The stories decided or skipped in this tab, for the Back button. */
const backStack = [];
const skippedRows = new Set();

export const getReviewContext = () => ({ story: openStory, requestCount });

/** `context` is the result of `getReviewContext` when `state` was requested. */
export function showQueues(state, context) {
  queueLengths = state.queues;
  if (state.traffic !== traffic && !isBusy) {
    traffic = state.traffic;
    backStack.length = 0;
    showOutcome("");
    showStory(null);
  }
  showTabs();
  if (openStory && state.withdrawn.includes(openStory.row)) return showWithdrawn();
  if (openStory) return context.requestCount === requestCount && !isBusy && announceChanges(state.open);
  if (notice) return;
  if (traffic === "live" && queueLengths[queue]) runExclusive(openNext);
  else showStory(null);
}

/** Never replace the open story unless the editor asks. */
function announceChanges(latest) {
  if (!latest) return;
  const { id, from } = openStory;
  const reopen = () => openById(id, from);
  const changed = latest.facets.find(({ decision }, index) => decision?.seq !== openStory.facets[index]?.decision?.seq);
  $("#shared").hidden = !latest.shared;
  if (JSON.stringify(latest.take) !== JSON.stringify(openStory.take)) {
    showNotice(
      "This story has been rewritten. A decision now is on the revision below.",
      "Read the new revision",
      reopen,
    );
  } else if (changed) {
    showNotice(`${changed.decision?.editor ?? "Someone"} has changed this story’s label.`, "Show it", reopen);
  }
}

/** If the editor was typing, only Escape continues: the rest of the word must not run as shortcuts. */
function showWithdrawn() {
  const wasTyping = document.activeElement.matches("#search, #name");
  showStory(null);
  showNotice("The story that you had open was withdrawn.", "Next story", openNext, wasTyping ? "Escape" : "n");
}

function showNotice(text, buttonText, action, key = "n") {
  notice = text ? { action, key } : null;
  $("#notice").hidden = !text;
  if ($("#notice span").textContent !== text) $("#notice span").textContent = text;
  $("#go-on kbd").textContent = key === "n" ? "N" : "Esc";
  $("#go-on span").textContent = buttonText;
  if (text) $("#nothing").textContent = "";
}

function showTabs() {
  $("#queues").hidden = $("#other-queue").hidden = traffic !== "live";
  selectTab($("#queues"), openStory ? openStory.from : queue);
  for (const tab of $("#queues").children) tab.lastChild.textContent = queueLengths[tab.value];
}

/** Run `action`, unless another is in progress. */
async function runExclusive(action) {
  if (isBusy) return;
  $("#review").ariaBusy = isBusy = true;
  try {
    await catchRequestError(action, (message) => showOutcome("error", message));
  } finally {
    $("#review").ariaBusy = isBusy = false;
    requestCount++;
  }
}

async function openNext() {
  if (traffic !== "live") return showStory(null);
  const story = await postJson("next", { queue, skipped: [...skippedRows].slice(-MAX_SKIPPED) });
  showStory(story, queue);
  if (story || !skippedRows.size) return;
  showNotice("Only stories that you skipped are left.", "Show them again", () => {
    skippedRows.clear();
    return openNext();
  });
}

async function openById(id, from) {
  try {
    showStory(await getJson("story", { id }), from);
  } catch (error) {
    if (error.status !== 404) throw error;
    showWithdrawn();
  }
}

function showStory(story, from) {
  if (openStory) closePrompt();
  const isDone = ({ decision }) => from && decision && (decision.audit || from !== "audit");
  openStory = story && { ...story, from, done: new Set(story.facets.filter(isDone).map(({ facet }) => facet)) };
  showNotice("", "", null);
  showTabs();
  $("#story").hidden = !story;
  $("#nothing").hidden = Boolean(story);
  $("#nothing").textContent = EMPTY_TEXT[traffic === "live" ? queue : traffic];
  $("#skip").disabled = $("#show-history").disabled = !story;
  $("#back").disabled = !backStack.length;
  showArticle(story);
  resetGuard();
  if (story) return showFacet(Math.max(0, findPendingFacet(0)));
  $("#steps").replaceChildren();
  clearChoices();
}

/** Return the index of the first pending facet from `start`, wrapping around for a queued story, or -1. */
function findPendingFacet(start) {
  const { facets, done, from } = openStory;
  const pending = [...facets.keys()].filter((index) => !done.has(facets[index].facet));
  return pending.find((index) => index >= start) ?? (from ? (pending[0] ?? -1) : -1);
}

function showFacet(index) {
  const { facets, done } = openStory;
  facetIndex = (index + facets.length) % facets.length;
  const createStep = ({ facet, labels, decision }, stepIndex) => {
    const summary = createSpan("note", formatLabels(facet, decision?.labels ?? labels));
    const onclick = () => isBusy || showFacet(stepIndex);
    const className = done.has(facet) || (decision && !openStory.from) ? "done" : "";
    const step = createButton(className, onclick, createSpan("facet", facet || "main"), summary);
    return Object.assign(step, { ariaPressed: stepIndex === facetIndex });
  };
  $("#steps").replaceChildren(...(facets.length > 1 ? facets.map(createStep) : []));
  $("#facet-keys").hidden = facets.length < 2;
  offerLabels(facets[facetIndex], submitDecision, acceptInput);
  // Keep the focus in a text field elsewhere, or the typed letters would run as shortcuts.
  if (!document.activeElement.matches("input:not(#search)")) $("#article").focus({ preventScroll: true });
}

function acceptInput(event) {
  if (isBusy || !openStory) return false;
  if (canDecide(event)) return true;
  if (!isHeadlineInViewport()) $("#review").scrollIntoView({ block: "start" });
  showOutcome("hint", "Nothing was decided. Read the story first, then try again.");
  return false;
}

function submitDecision(labels, event) {
  if (!acceptInput(event)) return;
  const story = openStory;
  runExclusive(async () => {
    try {
      const response = await saveDecision(story, story.facets[facetIndex], labels);
      if (response && story === openStory) await advance(response);
    } catch (error) {
      if (![409, 410].includes(error.status)) throw error;
      showOutcome("error", error.message);
      await openById(story.id, story.from);
    }
  });
}

/** Go to the next facet or story. The decision is saved, so a failure here must not suggest otherwise. */
async function advance({ decision, history }) {
  const { id, from, facets, done } = openStory;
  facets[facetIndex].decision = decision;
  done.add(facets[facetIndex].facet);
  const nextIndex = findPendingFacet(facetIndex + 1);
  if (nextIndex >= 0) {
    showHistory(history, true);
    return showFacet(nextIndex);
  }
  backStack.push({ id, from });
  if (from) return catchRequestError(openNext, showLoadFailure).then(scrollToHeadline);
  showStory(null);
  if (traffic === "live") showNotice("That story is done.", "Back to the queue", openNext);
}

/** The next successful poll opens a story. */
function showLoadFailure() {
  showStory(null);
  $("#nothing").textContent = "The next story has not loaded yet.";
}

function scrollToHeadline() {
  if ($("#review").getBoundingClientRect().top < 0) $("#review").scrollIntoView({ block: "start" });
}

function focusArticle() {
  $("#article").focus({ preventScroll: true });
  $("#review").scrollIntoView({ block: "nearest" });
}

export const reviewStory = (id) => runExclusive(() => openById(id, null).then(focusArticle));

const switchQueue = (name) =>
  runExclusive(() => {
    queue = name;
    return openNext();
  });

for (const tab of $("#queues").children) tab.onclick = () => switchQueue(tab.value);
$("#other-queue").onclick = () => traffic === "live" && switchQueue(queue === "audit" ? "unsure" : "audit");
$("#go-on").onclick = () => notice && runExclusive(notice.action);
$("#show-history").onclick = () => ($("#show-history").ariaPressed = !($("#history").hidden = !$("#history").hidden));
$("#back").onclick = () =>
  runExclusive(async () => {
    const { id, from, row } = backStack.at(-1);
    await openById(id, from);
    backStack.pop();
    skippedRows.delete(row);
    $("#back").disabled = !backStack.length;
  });
$("#skip").onclick = () =>
  runExclusive(async () => {
    const { id, from, row } = openStory;
    skippedRows.add(row);
    await openNext();
    backStack.push({ id, from, row });
    $("#back").disabled = false;
    scrollToHeadline();
  });

addEventListener("pagehide", () => openStory && postJson("next", {}, true).catch(() => {}));

function findShortcut(key) {
  if (notice?.key === key) return () => $("#go-on").click();
  if (notice?.key === "Escape") return () => {};
  const selector = { b: "#back", s: "#skip", q: "#other-queue", h: "#show-history" }[key];
  if (selector) return () => $(selector).click();
  if (!openStory) return null;
  if (key === "/") return () => $("#search").focus();
  const step = openStory.facets.length > 1 && { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step) return () => isBusy || showFacet(facetIndex + step);
  const choice = [...$("#choices").children].find((button) => button.value === key);
  return choice && (() => choice.click());
}

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || $("#desk").hidden || event.target.closest("input")) return;
  if (event.key === "Tab" || (event.key === "Enter" && event.target.closest("button, a"))) return;
  const runShortcut = findShortcut(event.key.length === 1 ? event.key.toLowerCase() : event.key);
  if (!runShortcut) return;
  event.preventDefault();
  if (!event.repeat) runShortcut();
};
