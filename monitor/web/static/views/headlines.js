// The list of the latest headlines, or of search results.

import { catchRequestError, getJson } from "../api.js";
import {
  $,
  createButton,
  createElement,
  createSpan,
  fillList,
  formatPercent,
  formatTime,
  hasChanged,
  markStoryElement,
} from "../dom.js";
import { createTags } from "../labels.js";
import { reviewStory } from "../review/review.js";

const MAX_TAGS = 4;
const DEBOUNCE_MS = 150;
const list = $("#headlines");
const searchInput = $("#find");
let state;
let lastPointerTime = -Infinity;
let debounceTimer;

/** Updates pause while the list is hovered or focused. Withdrawn stories are still cleared. */
export function showHeadlines(latestState) {
  const hasNewTraffic = state?.traffic !== latestState.traffic;
  state = latestState;
  const isInUse = performance.now() - lastPointerTime < 2000 || list.contains(document.activeElement);
  if (!isInUse || hasNewTraffic) return refreshList();
}

async function refreshList() {
  const text = searchInput.value.trim();
  if (!text) return renderHeadlines(state.headlines, "Headlines appear here as they are labelled.");
  await catchRequestError(
    async () => {
      const results = await getJson("search", { text, traffic: state.traffic });
      if (text === searchInput.value.trim()) renderHeadlines(results, "No public story has this headline or id.");
    },
    (message) => renderHeadlines([], message),
  );
}

function createHeadline({ id, row, title, at: timestamp, facets }) {
  const { facet, labels, confidence, decision, rules } = facets.find(({ facet }) => facet === state.facet) ?? facets[0];
  const tags = createTags(facet, decision?.labels ?? labels);
  const source = decision ? "reviewed" : rules.length ? "by rule" : labels.length && formatPercent(confidence);
  const details = createSpan(
    "details",
    ...tags.slice(0, MAX_TAGS),
    tags.length > MAX_TAGS && createSpan("note", `+${tags.length - MAX_TAGS}`),
    createSpan("note", source),
    createSpan("note when", formatTime(timestamp)),
  );
  const headline = createElement("span", { className: "headline", dir: "auto" }, title || id);
  const button = createButton("", () => reviewStory(id), headline, details);
  return markStoryElement(createElement("li", {}, button), row);
}

function renderHeadlines(headlines, emptyText) {
  if (hasChanged(list, [headlines, emptyText, state.facet])) fillList(list, headlines.map(createHeadline), emptyText);
}

list.onpointermove = () => (lastPointerTime = performance.now());
searchInput.oninput = () => {
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(refreshList, DEBOUNCE_MS);
};
searchInput.onkeydown = ({ key }) => {
  if (key === "Escape") searchInput.blur();
};
