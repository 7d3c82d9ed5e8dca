// Saves the editor's decision on one facet of a story.

import { postJson, RequestError } from "../api.js";
import { $, createSpan, markStoryElement, showMessage } from "../dom.js";
import { formatLabels, getOfferedEntries } from "../labels.js";
import { confirmAction, ensureEditorName } from "../prompt.js";

const MAX_SAVE_ATTEMPTS = 3;

export const showOutcome = (className, ...children) => showMessage($("#outcome"), className, ...children);

const hasSameLabels = (first, second) =>
  first.length === second.length && first.every((label) => second.includes(label));

/** Return the facet's `decision` and the story's `history` once `labels` are saved, or null if the editor cancels. */
export async function saveDecision(story, answer, labels) {
  const { id, row, title, take, from } = story;
  const { facet, model, decision } = answer;
  const editor = await ensureEditorName();
  if (!editor) return null;
  if (decision && decision.editor !== editor && !hasSameLabels(labels, decision.labels)) {
    const existingText = `${decision.editor ?? "An editor"} decided ${formatLabels(facet, decision.labels)}`;
    if (!(await confirmAction(`${existingText}. Replace that with ${formatLabels(facet, labels)}?`, "Replace it"))) {
      return null;
    }
  }
  const correction = { id, facet, labels, model, take, editor, audit: from === "audit", replaces: decision?.seq };
  const response = await sendCorrection({ ...correction, new_labels: findNewLabels(answer, labels) });
  const outcome = hasSameLabels(labels, decision?.labels ?? answer.labels) ? "Confirmed" : "Corrected to";
  showOutcome(
    "saved",
    `${outcome} ${formatLabels(facet, labels)}: `,
    markStoryElement(createSpan("", title || id), row),
  );
  return response;
}

/** Return the labels that the editor created, which the monitor would otherwise hold. */
function findNewLabels({ facet, labels: predicted, alternatives, decision }, labels) {
  const proposed = [...predicted, ...alternatives, ...(decision?.labels ?? [])];
  const isOffered = (label) => getOfferedEntries(facet).some((entry) => entry.label === label);
  return labels.filter((label) => !proposed.includes(label) && !isOffered(label));
}

/** The monitor ignores a repeated correction, so retry on 503, as during a Kafka leader election. */
async function sendCorrection(correction) {
  for (let attempt = 1; ; attempt++) {
    showOutcome("", attempt === 1 ? "Saving…" : "Still saving: Kafka is slow to answer…");
    try {
      return await postJson("corrections", correction);
    } catch ({ status, message }) {
      if (status === 503 && attempt < MAX_SAVE_ATTEMPTS) continue;
      const isRejected = status >= 400 && status < 500;
      throw new RequestError(status, `${isRejected ? "Not saved." : "It may not be saved, so try again:"} ${message}`);
    }
  }
}
