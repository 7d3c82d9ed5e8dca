// Corrections that need an editor: held labels to approve or fix, and those that cannot be used.

import { catchRequestError, postJson } from "../api.js";
import { $, createButton, createElement, createSpan, formatStoryCount, hasChanged, showMessage } from "../dom.js";
import { attachLabelSearch } from "../label_search.js";
import { createTag, createTags, getLabelName } from "../labels.js";

const card = $("#unusable");
const showOutcome = (...parts) => showMessage($("#held-outcome"), ...parts);

export function showCorrections({ facet, facets, held, unusable, unscored, unknown }) {
  card.hidden = !(held.length || unusable.length || unknown.length || $("#held-outcome").textContent);
  $("#held-count").hidden = !held.length;
  $("#held-count").textContent = `${held.length} held`;
  const isTyping = $("#held").contains(document.activeElement) && document.activeElement.matches("input");
  if (!isTyping && hasChanged($("#held"), held)) {
    $("#held").replaceChildren(...held.map((entry) => createHeldLabel(entry, facets.length > 1)));
  }
  if (!hasChanged(card, [unusable, unscored, unknown])) return;
  const createRow = (content, reason) =>
    createElement("li", {}, createSpan("", ...content), createSpan("note", reason));
  $("#unusable .head .note").textContent = unscored ? `${formatStoryCount(unscored)} unscored` : "";
  $("#problems").replaceChildren(
    ...unknown.map(([labels, storyCount]) =>
      createRow(createTags(facet, labels), `not yet a class of the model (${formatStoryCount(storyCount)})`),
    ),
    ...unusable.map(([identifier, cause]) => createRow([identifier], cause)),
  );
}

function createHeldLabel({ facet, label, stories, editors, nearest }, hasSeveralFacets) {
  const row = createElement("li", {});
  const resolve = async (replacement) => {
    row.inert = true;
    await catchRequestError(
      async () => {
        await postJson("held", { facet, label, replacement });
        const outcome = replacement
          ? `Replaced “${label}” with ${getLabelName(facet, replacement)}`
          : `Approved “${label}”`;
        showOutcome("saved", `${outcome} on ${formatStoryCount(stories)}.`);
      },
      (message) => showOutcome("error", message),
    );
    row.inert = false;
  };
  const input = createElement("input", { placeholder: "Another label…", ariaLabel: `Replace ${label} with` });
  const matches = createElement("div", { className: "matches" });
  attachLabelSearch(input, matches, { getFacet: () => facet, onPick: resolve });
  const facts = [hasSeveralFacets && facet, formatStoryCount(stories), editors.length && `from ${editors.join(", ")}`];
  row.append(
    createSpan("", createElement("b", { dir: "auto" }, label), createSpan("note", facts.filter(Boolean).join(" · "))),
    createSpan(
      "actions",
      ...nearest.map((other) => createButton("action", () => resolve(other), "Replace with ", createTag(facet, other))),
      createSpan("combobox", input, matches),
      createButton("action", () => resolve(null), "Approve as a new label"),
    ),
  );
  return row;
}

$("#held-count").onclick = () => {
  $("#view [value=desk]").click();
  card.scrollIntoView({ block: "center" });
};
