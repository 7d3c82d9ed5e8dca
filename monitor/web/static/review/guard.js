// The rule against unseen decisions: a key decides only a story whose headline is in the viewport,
// and only after the editor has paused since it appeared there.

import { $ } from "../dom.js";

const PAUSE_MS = 700;
const headline = $("#title");
let timer;
let hasPaused = false;
let wasSeen = false;

export function isHeadlineInViewport() {
  const { top, height } = headline.getBoundingClientRect();
  const centre = top + height / 2;
  return !document.hidden && height > 0 && centre >= 0 && centre <= innerHeight;
}

function setPaused(value) {
  hasPaused = value;
  wasSeen ||= value;
  $("#story").classList.toggle("unseen", !value);
}

function restartPause() {
  clearTimeout(timer);
  setPaused(false);
  timer = setTimeout(() => setPaused(isHeadlineInViewport()), PAUSE_MS);
}

/** Call this whenever the displayed story changes. */
export function resetGuard() {
  wasSeen = false;
  restartPause();
}

/** A pointer aims at one choice, so it may decide a story that was seen and then scrolled away. */
export function canDecide(clickEvent) {
  const isPointer = clickEvent.detail > 0;
  return isPointer ? wasSeen : hasPaused && isHeadlineInViewport();
}

new IntersectionObserver(restartPause, { threshold: [0.4, 0.6] }).observe(headline);
document.addEventListener("visibilitychange", restartPause);
addEventListener("keydown", () => hasPaused || restartPause(), { capture: true });
