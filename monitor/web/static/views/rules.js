// The "Rules" view: write a rule, preview it on recent stories, and see how each rule performs.

import { catchRequestError, getJson, postJson } from "../api.js";
import {
  $,
  createButton,
  createCell,
  createCode,
  createElement,
  createSpan,
  formatNumber,
  formatPercent,
  formatStoryCount,
  hasChanged,
  markStoryElement,
  showMessage,
} from "../dom.js";
import { attachLabelSearch } from "../label_search.js";
import { createLabelChange, createTag, getLabelName } from "../labels.js";
import { confirmAction, ensureEditorName } from "../prompt.js";

const form = $("#rule");
const labelInput = $("#rule-label");
let state;
/** The label that was picked from the search. Without one, the monitor resolves the typed text. */
let pickedLabel = null;

const showOutcome = (...parts) => showMessage($("#rule-outcome"), ...parts);
const listSelectedRows = () => [...$("#changes").querySelectorAll(":checked")].map((box) => Number(box.value));

const clearLabelSearch = attachLabelSearch(labelInput, $("#rule-matches"), {
  getFacet: () => state.facet,
  onPick(label) {
    clearLabelSearch();
    [pickedLabel, labelInput.value] = [label, getLabelName(state.facet, label)];
    $("#preview-rule").focus();
  },
});

export async function showRules(latestState) {
  if (state && state.facet !== latestState.facet) {
    pickedLabel = null;
    $("#preview").hidden = true;
    clearLabelSearch();
  }
  state = latestState;
  $("#rule-facet").textContent = state.facets.length > 1 ? `For the facet ${state.facet}` : "";
  const { rules, editable } = await getJson("rules", { facet: state.facet });
  form.hidden = !editable;
  $("#no-store").hidden = editable;
  if (!hasChanged($("#rule-list"), rules)) return;
  $("#rule-list table").hidden = !rules.length;
  $("#rule-list .empty").hidden = Boolean(rules.length);
  $("#rule-list tbody").replaceChildren(...rules.map(createRule));
}

function createRule(rule) {
  const { id, when, action, label, editor, until, note, stored, expired, hits, reviewed, overruled } = rule;
  const origin = stored ? editor && `by ${editor}` : "from a file, or removed";
  const facts = [origin, until && `${expired ? "expired" : "until"} ${until}`, note].filter(Boolean);
  const description = createSpan(
    "pair",
    createCode(when ?? id),
    createSpan("note", action),
    createTag(state.facet, label),
  );
  return createElement(
    "tr",
    { className: expired ? "expired" : "" },
    createCell(description, facts.join(" · ")),
    createCell(formatNumber(hits)),
    createCell(
      formatNumber(overruled),
      reviewed && `${formatPercent(overruled / reviewed)} of ${formatNumber(reviewed)} reviewed`,
    ),
    createCell(stored && createButton("action", () => removeRule(rule), "Remove")),
  );
}

function readRule() {
  const fields = Object.fromEntries(new FormData(form));
  return { ...fields, label: pickedLabel ?? labelInput.value, facet: state.facet };
}

async function runRequest(progressText, action) {
  showOutcome("", progressText);
  $("#rule-fields").disabled = true;
  await catchRequestError(action, (message) => showOutcome("error", message));
  $("#rule-fields").disabled = false;
}

function showPreview({ searched, matched, changed, changes }) {
  const shown = changed > changes.length ? ` The latest ${formatNumber(changes.length)} are listed.` : "";
  $("#preview-summary").textContent =
    `Of the latest ${formatStoryCount(searched)}, it matches ${formatNumber(matched)} ` +
    `and would change ${formatNumber(changed)}.${shown}`;
  const createChange = ({ id, row, title, before, after }) => {
    const box = createElement("input", { type: "checkbox", checked: true, value: row });
    const headline = createElement("span", { className: "headline", dir: "auto" }, title || id);
    const label = createElement("label", {}, box, headline, createLabelChange(state.facet, before, after));
    return markStoryElement(createElement("li", {}, label), row);
  };
  $("#changes").replaceChildren(...changes.map(createChange));
  $("#preview").hidden = false;
  showSelectionCount();
  showOutcome("");
}

function showSelectionCount() {
  const count = listSelectedRows().length;
  Object.assign($("#apply-rule"), { hidden: !count, textContent: `Save and apply to ${formatStoryCount(count)}` });
}

async function saveRule(rows) {
  const rule = readRule();
  const editor = await ensureEditorName();
  if (!editor) return;
  await runRequest("Saving…", async () => {
    const { applied } = await postJson("rules", { rule: { ...rule, editor }, rows });
    form.reset();
    pickedLabel = null;
    $("#preview").hidden = true;
    showOutcome("saved", applied ? `Saved, and applied to ${formatStoryCount(applied)}.` : "Saved.");
  });
  await catchRequestError(
    () => showRules(state),
    () => {},
  );
}

async function removeRule({ id, when }) {
  if (!(await confirmAction(`Remove the rule ${when}? The stories that it labelled keep their labels.`, "Remove it")))
    return;
  await runRequest("Removing…", async () => {
    await postJson("rules/remove", { id });
    showOutcome("saved", "Removed.");
  });
  await catchRequestError(
    () => showRules(state),
    () => {},
  );
}

form.onsubmit = (event) => {
  event.preventDefault();
  const rule = readRule();
  $("#rule-matches").replaceChildren();
  runRequest("Trying it on recent stories…", async () => showPreview(await postJson("rules/preview", { rule })));
};
form.oninput = ({ target }) => {
  if (target.type === "checkbox") return showSelectionCount();
  if (target === labelInput) pickedLabel = null;
  // These fields decide which stories change.
  if (target.name !== "note") $("#preview").hidden = true;
};
$("#save-rule").onclick = () => saveRule([]);
$("#apply-rule").onclick = () => saveRule(listSelectedRows());
