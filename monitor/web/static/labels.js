// Each facet's labels: their display names, colours and search keys.

import { getJson } from "./api.js";
import { applyStyle, createSpan, invalidateRenderedData } from "./dom.js";

const LEVEL_SEPARATOR = " › ";
const HUES = [250, 25, 150, 75, 310, 195, 350, 115, 280, 50];

/** Maps a facet to its `version`, its `names` by label, and the labels that are `offered` to editors. */
const catalogues = new Map();
const topLevels = [];

/** Reload the labels of each facet whose version differs from the one in `versions`. */
export async function refreshLabels(versions, traffic) {
  for (const [facet, version] of Object.entries(versions)) {
    if (catalogues.get(facet)?.version === version) continue;
    const entries = await getJson("labels", { facet, traffic });
    catalogues.set(facet, {
      version,
      names: new Map(entries.map(({ label, name }) => [label, name])),
      offered: entries.filter(({ offered }) => offered).map(buildSearchEntry),
    });
    invalidateRenderedData();
  }
}

/** Split `text` into words without case or diacritics. `U.S.` becomes `us`, and `Agent’s` becomes `agents`. */
export const splitWords = (text) =>
  text
    .normalize("NFKD")
    .replace(/[\u0300-\u036f.'’]/g, "")
    .toLowerCase()
    .match(/[\p{L}\p{N}\p{M}]+/gu) ?? [];

/** In each key, spaces delimit the words, so that a substring test can find a word's start or end. */
function buildSearchEntry({ label, name }) {
  const buildKey = (text) => ` ${splitWords(text).join(" ")} `;
  const nameKey = buildKey(name);
  const levels = name.split(LEVEL_SEPARATOR);
  return {
    label,
    parent: levels.slice(0, -1).join(LEVEL_SEPARATOR),
    nameKey,
    leafKey: levels.length > 1 ? buildKey(levels.at(-1)) : nameKey,
    codeKey: label === name ? nameKey : buildKey(label),
  };
}

export const getOfferedEntries = (facet) => catalogues.get(facet)?.offered ?? [];

export const getLabelName = (facet, label) =>
  catalogues.get(facet)?.names.get(label) ?? (label.includes("://") ? label : label.replaceAll("/", LEVEL_SEPARATOR));

export const formatLabels = (facet, labels) =>
  labels.map((label) => getLabelName(facet, label)).join(", ") || "no label";

/** Each top-level label keeps the colour assigned on its first use. */
export function getLabelColour(facet, label) {
  const topLevel = getLabelName(facet, label).split(LEVEL_SEPARATOR)[0].toLowerCase();
  if (!topLevels.includes(topLevel)) topLevels.push(topLevel);
  return `oklch(0.64 0.14 ${HUES[topLevels.indexOf(topLevel) % HUES.length]})`;
}

export function createTag(facet, label) {
  if (!label) return createSpan("tag none", "no label");
  const dot = applyStyle(createSpan("dot"), { background: getLabelColour(facet, label) });
  return createSpan("tag", dot, getLabelName(facet, label));
}

export const createTags = (facet, labels) => (labels.length ? labels : [""]).map((label) => createTag(facet, label));

export const createLabelChange = (facet, before, after) =>
  createSpan("pair", ...createTags(facet, before), createSpan("note", "→"), ...createTags(facet, after));
