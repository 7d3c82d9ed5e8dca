// A text input that finds one of a facet's labels, by keyboard or pointer.

import { createButton, createElement, createSpan } from "./dom.js";
import { createTag, getLabelName, getOfferedEntries, splitWords } from "./labels.js";

const MAX_MATCHES = 6;
const MIN_BIGRAM_OVERLAP = 0.55;
const Score = { SUBSTRING: 1, PREFIX: 2, WORD: 3, LEAF: 4, EXACT: 5 };

/** Return a function that scores an entry: 0 for no match, below 1 for a fuzzy match, else a `Score`. */
function buildScorer(words) {
  const key = ` ${words.join(" ")} `;
  const bigrams = Array.from({ length: key.length - 1 }, (_, index) => key.slice(index, index + 2));
  const [prefixes, wholeWords] = [words.map((word) => ` ${word}`), words.map((word) => ` ${word} `)];
  return ({ nameKey, leafKey, codeKey }) => {
    if (nameKey === key || codeKey === key) return Score.EXACT;
    if (leafKey === key) return Score.LEAF;
    const containsAll = (parts) => parts.every((part) => nameKey.includes(part) || codeKey.includes(part));
    if (containsAll(words)) {
      if (containsAll(wholeWords)) return Score.WORD;
      return containsAll(prefixes) ? Score.PREFIX : Score.SUBSTRING;
    }
    const overlap = bigrams.reduce((count, bigram) => count + nameKey.includes(bigram), 0) / bigrams.length;
    return overlap >= MIN_BIGRAM_OVERLAP ? 0.9 * overlap : 0;
  };
}

/** Return the best matches of `words`. Among equal scores, the shorter name wins. */
function findMatches(facet, words) {
  const scoreEntry = buildScorer(words);
  const compare = (first, second) => second.score - first.score || first.length - second.length;
  const matches = [];
  for (const entry of getOfferedEntries(facet)) {
    const match = { label: entry.label, score: scoreEntry(entry), length: entry.nameKey.length };
    if (!match.score || (matches.length === MAX_MATCHES && compare(match, matches.at(-1)) >= 0)) continue;
    matches.push(match);
    matches.sort(compare).splice(MAX_MATCHES);
  }
  return matches;
}

const toLabelPath = (text) =>
  text
    .split(text.includes("://") ? "\n" : /[/›]/)
    .map((level) => level.trim())
    .filter(Boolean)
    .join("/");

/**
 * List the matches of `input` in `list`, and return a function that clears both.
 * `onPick` receives the label and the click event. `canCreate` offers the text itself as a new label.
 */
export function attachLabelSearch(input, list, { getFacet, onPick, onEscape, isSelected, canCreate = false }) {
  let highlightedIndex = -1;

  function highlightMatch(index) {
    highlightedIndex = Math.max(-1, Math.min(index, list.children.length - 1));
    for (const [buttonIndex, button] of [...list.children].entries()) {
      button.classList.toggle("highlighted", buttonIndex === highlightedIndex);
    }
  }

  /** Highlight neither a fuzzy match nor a new label, or Enter would save a typo. */
  function showMatches() {
    const [facet, words] = [getFacet(), splitWords(input.value)];
    const matches = words.length ? findMatches(facet, words) : [];
    const createMatch = (label, ...children) => createButton("choice", (event) => onPick(label, event), ...children);
    const buttons = matches.map(({ label }) =>
      createMatch(label, createTag(facet, label), isSelected?.(label) && createSpan("amount", "already selected")),
    );
    const newLabel = toLabelPath(input.value);
    const isSpelling = ({ label }) =>
      [label, getLabelName(facet, label)].some(
        (text) => toLabelPath(text).localeCompare(newLabel, "en", { sensitivity: "base" }) === 0,
      );
    if (canCreate && words.length && !matches.some(isSpelling)) {
      const text = createSpan("", `New label “${getLabelName(facet, newLabel)}”`);
      buttons.push(createMatch(newLabel, createElement("kbd", {}, "↓"), text));
    }
    list.replaceChildren(...buttons);
    highlightMatch(matches[0]?.score >= Score.SUBSTRING ? 0 : -1);
  }

  function clear() {
    input.value = "";
    list.replaceChildren();
  }

  input.oninput = showMatches;
  input.onkeydown = (event) => {
    const action = {
      Enter: () => list.children[highlightedIndex]?.click(),
      ArrowDown: () => highlightMatch(highlightedIndex + 1),
      ArrowUp: () => highlightMatch(highlightedIndex - 1),
      Escape: onEscape ?? clear,
    }[event.key];
    if (!action || event.isComposing) return;
    event.stopPropagation();
    event.preventDefault();
    if (!event.repeat || event.key !== "Enter") action();
  };
  return clear;
}
