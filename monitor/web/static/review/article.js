// The open story's headline, text and history.

import { $, createCode, createElement, createSpan, formatTime } from "../dom.js";
import { createTags, formatLabels } from "../labels.js";

/** Show `story`, or clear the pane if it is null. */
export function showArticle(story) {
  for (const selector of ["#dateline", "#title", "#body", "#history ol"]) $(selector).replaceChildren();
  if (!story) return;
  const { id, at: timestamp, url, title, body, facets, history } = story;
  const reviewed = facets.length === 1 && facets[0].decision;
  const facts = [
    formatTime(timestamp),
    id,
    reviewed && `reviewed as ${formatLabels(facets[0].facet, reviewed.labels)}`,
  ];
  $("#dateline").append(facts.filter(Boolean).join(" · "));
  if (url) {
    $("#dateline").append(
      " · ",
      createElement("a", { href: url, target: "_blank", rel: "noreferrer" }, "Open the story"),
    );
  }
  $("#dateline").append(createElement("b", { id: "shared", hidden: !story.shared }, " · another editor has it open"));
  const mentions = facets.flatMap((facet) => Object.values(facet.mentions));
  $("#title").append(...markMentions(title || id, mentions));
  for (const text of body ?? []) $("#body").append(createElement("p", {}, ...markMentions(text, mentions)));
  if (!body) $("#body").append(createElement("p", { className: "empty" }, "The text cannot be read from its topic."));
  showHistory(history, facets.length > 1);
  $("#article").scrollTop = 0;
}

/** Split `text` into strings and <mark> elements, one for each whole-word occurrence of `mentions`. */
function markMentions(text, mentions) {
  if (!mentions.length) return [text];
  const alternatives = mentions.toSorted((first, second) => second.length - first.length).map(RegExp.escape);
  const pattern = new RegExp(`(?<!\\p{Cased_Letter})(${alternatives.join("|")})(?!\\p{Cased_Letter})`, "u");
  return text.split(pattern).map((part, index) => (index % 2 ? createElement("mark", {}, part) : part));
}

export function showHistory(events, hasSeveralFacets) {
  const createEvent = ({ kind, at: timestamp, facet, labels, ...event }) => {
    const description = {
      revision: () => [`Revision ${event.number}`, event.status && ` (${event.status})`],
      deletion: () => ["Deleted"],
      model: () => [event.candidate ? "Candidate " : "Model ", createCode(event.model)],
      rule: () => ["Rule ", createCode(event.rules.join("; "))],
      decision: () => [
        createElement("b", {}, event.editor ?? "An editor"),
        event.audit && ", audit",
        event.held && ", held",
      ],
    }[kind]();
    const answer =
      labels && createSpan("pair", hasSeveralFacets && createSpan("note", facet), ...createTags(facet, labels));
    const time = createSpan("note", formatTime(timestamp));
    return createElement("li", { className: kind }, time, createSpan("", ...description), answer);
  };
  $("#history ol").replaceChildren(...events.map(createEvent));
}
