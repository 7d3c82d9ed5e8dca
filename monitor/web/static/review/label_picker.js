// The label choices for one facet of the open story: the prediction, its alternatives, and a search.

import { $, createButton, createElement, createSpan, formatPercent } from "../dom.js";
import { attachLabelSearch } from "../label_search.js";
import { createTag, createTags, getOfferedEntries } from "../labels.js";

const MIN_ALTERNATIVES = 3;

/** `answer` is one facet of the open story. */
let answer, handlers, defaultLabels, options, selectedLabels;

const clearSearch = attachLabelSearch($("#search"), $("#matches"), {
  getFacet: () => answer.facet,
  isSelected: (label) => answer.multiple && selectedLabels.has(label),
  canCreate: true,
  onEscape: leaveSearch,
  onPick(label, event) {
    if (!answer.multiple) return handlers.onDecision([label], event);
    selectedLabels.add(label);
    if (!options.includes(label)) options.push(label);
    showChoices();
    leaveSearch();
    $("#choices").children[options.indexOf(label) + 1].scrollIntoView({ block: "nearest" });
  },
});

function leaveSearch() {
  clearSearch();
  $("#article").focus({ preventScroll: true });
}

/**
 * Show the choices for `facetAnswer`. Enter selects its decision, or else its prediction.
 * `onDecision` receives the labels and the click event. `canSelect` receives the click event.
 */
export function offerLabels(facetAnswer, onDecision, canSelect) {
  [answer, handlers] = [facetAnswer, { onDecision, canSelect }];
  defaultLabels = answer.decision?.labels ?? answer.labels;
  selectedLabels = new Set(defaultLabels);
  options = [...new Set([...defaultLabels, ...answer.labels, ...listAlternatives()])].filter(
    (label) => answer.multiple || defaultLabels.length > 1 || !selectedLabels.has(label),
  );
  clearSearch();
  showChoices();
  const rules = answer.rules.map(({ when, action }) => `${when} (${action})`);
  if (rules.length) $("#evidence").textContent = `By the rule: ${rules.join("; ")}`;
  else $("#evidence").textContent = answer.evidence.length ? `Decided by: ${answer.evidence.join(", ")}` : "";
}

/** Remove everything that quotes the story. */
export function clearChoices() {
  clearSearch();
  for (const selector of ["#choices", "#evidence", "#question"]) $(selector).replaceChildren();
}

/** Return the model's alternatives, padded with siblings of the predicted label. */
function listAlternatives() {
  const entries = getOfferedEntries(answer.facet);
  const parent = entries.find(({ label }) => label === answer.labels[0])?.parent;
  const siblings = parent ? entries.filter((entry) => entry.parent === parent).map(({ label }) => label) : [];
  const isAlternative = (label) => !answer.labels.includes(label);
  const alternatives = answer.alternatives.filter(isAlternative);
  const padded = [...new Set([...alternatives, ...siblings.filter(isAlternative)])];
  return padded.slice(0, Math.max(MIN_ALTERNATIVES, alternatives.length));
}

function createChoice(key, className, onclick, content, label) {
  const getOwn = (object) => (Object.hasOwn(object, label) ? object[label] : undefined);
  const [confidence, mention] = [getOwn(answer.confidences), getOwn(answer.mentions)];
  const button = createButton(
    `choice ${className}`,
    onclick,
    key && createElement("kbd", {}, key),
    createSpan("tags", ...content, mention && createElement("q", { className: "note", dir: "auto" }, mention)),
    confidence !== undefined && createSpan("amount", formatPercent(confidence)),
  );
  return Object.assign(button, { value: key });
}

function formatQuestion() {
  const { decision, multiple, reason } = answer;
  if (decision) {
    const subject = decision.outdated ? "this for an earlier revision" : "this";
    return `${decision.editor ?? "An editor"} decided ${subject}. Keep it?`;
  }
  if (multiple) return "Which labels apply?";
  return defaultLabels.length ? "Is this the right label?" : `The model gave no label: ${reason ?? "it is not sure"}.`;
}

function showChoices() {
  const buttons = options.map((label, index) => {
    const onclick = (event) => selectLabel(label, event);
    const button = createChoice(index < 9 ? `${index + 1}` : "", "", onclick, [createTag(answer.facet, label)], label);
    if (answer.multiple) button.ariaPressed = selectedLabels.has(label);
    return button;
  });
  const createDefaultChoice = (content, label) =>
    createChoice("Enter", "primary", (event) => handlers.onDecision([...selectedLabels], event), content, label);
  if (answer.multiple) {
    buttons.unshift(
      createDefaultChoice([selectedLabels.size ? `Save ${selectedLabels.size} selected` : "None applies"]),
    );
  } else if (defaultLabels.length) {
    buttons.unshift(
      createDefaultChoice(createTags(answer.facet, defaultLabels), defaultLabels[0]),
      createElement("p", { className: "note" }, "Or correct it"),
    );
  }
  $("#question").textContent = formatQuestion();
  $("#choices").replaceChildren(...buttons);
}

function selectLabel(label, event) {
  if (!answer.multiple) return handlers.onDecision([label], event);
  if (!handlers.canSelect(event)) return;
  if (!selectedLabels.delete(label)) selectedLabels.add(label);
  showChoices();
  leaveSearch();
}
