// The "By day" view: story counts by label and accuracy, latest day first.

import { getJson } from "../api.js";
import { $, applyStyle, createCell, createElement, formatNumber, formatPercent, hasChanged } from "../dom.js";
import { createTag } from "../labels.js";

const PAGE_SIZE = 200;
let labelLimit = PAGE_SIZE;

export async function showDays(state) {
  const { traffic, facet } = state;
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const history = await getJson("history", { traffic, facet, zone, limit: labelLimit });
  if (!hasChanged($("#days"), history)) return;
  const { days, totals, sections, omitted, audit, all } = history;
  const maxValue = sections.reduce((max, { stories }) => Math.max(max, ...stories), 1);
  const createRow = (name, cells) => createElement("tr", {}, createElement("th", {}, name), ...cells.reverse());
  const createDateCell = (day) =>
    createElement("th", {}, new Date(day).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" }));
  const createAccuracyCell = (proportion) =>
    proportion ? createCell(formatPercent(proportion.ratio), `of ${formatNumber(proportion.total)}`) : createCell("–");
  const createTotalCell = (total) => createCell(createElement("b", {}, formatNumber(total)));
  const createVolumeCell = (stories) =>
    applyStyle(createCell(formatNumber(stories)), {
      background: `color-mix(in srgb, var(--accent) ${formatPercent((0.35 * stories) / maxValue)}, transparent)`,
    });
  $("#days table").replaceChildren(
    createRow(days.length ? "" : "No labels yet.", days.map(createDateCell)),
    traffic === "live" ? createRow("Accuracy, by random audit", audit.map(createAccuracyCell)) : "",
    createRow("Accuracy, all reviews", all.map(createAccuracyCell)),
    createRow("All stories", totals.map(createTotalCell)),
    ...sections.map(({ label, stories }) => createRow(createTag(facet, label), stories.map(createVolumeCell))),
  );
  const onclick = () => {
    labelLimit *= 2;
    showDays(state);
  };
  const textContent = `Show more of the ${formatNumber(omitted)} other labels`;
  Object.assign($("#more-labels"), { hidden: !omitted, textContent, onclick });
}
