// The read-only panels of one facet: accuracy, latency, throughput, label distribution, confusions and models.

import {
  $,
  applyStyle,
  createCell,
  createCode,
  createElement,
  createSpan,
  fillList,
  formatCount,
  formatNumber,
  formatPercent,
  formatStoryCount,
  hasChanged,
} from "../dom.js";
import { createLabelChange, createTag, getLabelColour } from "../labels.js";

export function showStatistics(state) {
  showAccuracy(state);
  showLatency(state);
  showThroughput(state.rates);
  showMix(state);
  showConfusions(state);
  showModels(state);
}

function showMetric(id, value, unit, note) {
  $(`#${id} .figure`).replaceChildren(value, createElement("small", {}, unit));
  if (note) $(`#${id} .note`).textContent = note;
}

const formatInterval = ({ interval: [low, high] }) => `${formatNumber(100 * low)}–${formatPercent(high)}`;

function showAccuracy({ traffic, audit, all, estimated, calibrated, micro_f1: microF1 }) {
  const marks = [];
  const isLive = traffic === "live";
  const measured = isLive ? audit : all;
  $("#audit h2").textContent = isLive ? "Accuracy, by random audit" : "Accuracy, all reviews";
  if (measured) {
    const [low, high] = measured.interval;
    const note = isLive ? `95% interval: ${formatInterval(measured)}` : "Editors chose these, so it is no fair sample.";
    const f1Note = microF1 === null ? "" : `, for the exact set of labels. Micro-F1: ${formatPercent(microF1, 1)}`;
    showMetric("audit", formatPercent(measured.ratio, 1), `of ${formatStoryCount(measured.total)}`, note + f1Note);
    marks.push(
      applyStyle(createSpan("interval"), { left: formatPercent(low, 1), width: formatPercent(high - low, 1) }),
      applyStyle(createSpan("measured"), { left: formatPercent(measured.ratio, 1) }),
    );
  } else {
    const note = isLive
      ? "Review stories from the random audit to measure it."
      : "No replayed story has been reviewed.";
    showMetric("audit", "–", "", note);
  }
  if (estimated) {
    const note = `The model’s own estimate, over its last ${formatCount(estimated.total, "label", "labels")}`;
    showMetric("estimated", formatPercent(estimated.ratio, 1), "", note);
    marks.push(applyStyle(createSpan("estimate"), { left: formatPercent(estimated.ratio, 1) }));
  } else if (!calibrated) {
    showMetric("estimated", "–", "uncalibrated", "The model has too few real labels. Review stories, and train again.");
  } else {
    showMetric("estimated", "–", "", "No labels yet");
  }
  $("#scale").replaceChildren(...marks);
}

function splitDuration(milliseconds) {
  const units = [
    [86_400_000, "days"],
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
  ];
  const [size, unit] = units.find(([size]) => milliseconds >= size) ?? [1, "ms"];
  return [formatNumber(milliseconds / size, 1), unit];
}

function showLatency({ latency, rates }) {
  const emptyText = rates.some(Boolean) ? "No recent label was timed" : "No labels in the last five minutes";
  if (!latency) return showMetric("latency", "–", "", emptyText);
  const note = `Median, from article to label; 99% within ${splitDuration(latency.p99).join(" ")}`;
  showMetric("latency", ...splitDuration(latency.median), note);
}

function showThroughput(rates) {
  // Each rate covers five seconds, and the last one is incomplete.
  const [perSecond, lastMinute] = [rates.at(-2), 5 * rates.slice(-12).reduce((sum, rate) => sum + rate)];
  if (perSecond >= 1) showMetric("throughput", formatNumber(perSecond, perSecond < 10 ? 1 : 0), "labels a second");
  else showMetric("throughput", formatNumber(lastMinute), "in the last minute");
  const maxValue = Math.max(...rates) || 1;
  $("#rates").replaceChildren(
    ...rates.map((rate) => applyStyle(createSpan(""), { height: formatPercent(rate / maxValue) })),
  );
}

function showMix({ facet, mix: { labels, total, distinct } }) {
  const rows = labels.map(([label, stories]) => {
    const background = label ? getLabelColour(facet, label) : "";
    const bar = applyStyle(createSpan("bar"), { width: formatPercent(stories / labels[0][1], 1), background });
    const amount = createSpan("amount", formatPercent(stories / total));
    return createElement("li", {}, createTag(facet, label), createSpan("track", bar), amount);
  });
  if (distinct > labels.length) {
    rows.push(createElement("li", { className: "note" }, formatCount(distinct - labels.length, "other", "others")));
  }
  fillList($("#mix ol"), rows, "No labels yet.");
  $("#mix .note").textContent = total ? `The last ${formatNumber(total)}` : "";
}

function showConfusions({ facet, confusions }) {
  const rows = confusions.map(({ given: predicted, truth, count: storyCount }) => {
    const amount = createSpan("amount", formatNumber(storyCount));
    return createElement("li", {}, createLabelChange(facet, predicted, truth), amount);
  });
  fillList($("#confusions ol"), rows, "No editor has changed a label yet.");
}

function showModels({ models, comparisons }) {
  if (!hasChanged($("#models"), [models, comparisons])) return;
  const rows = models.map(({ model, role, audit, all }) =>
    createElement(
      "tr",
      {},
      createCell(createCode(model), role),
      audit
        ? createCell(formatPercent(audit.ratio, 1), `${formatInterval(audit)} of ${formatNumber(audit.total)}`)
        : createCell("–"),
      all ? createCell(formatPercent(all.ratio, 1), `of ${formatNumber(all.total)}`) : createCell("–"),
    ),
  );
  $("#models tbody").replaceChildren(...rows);
  $("#comparisons").replaceChildren(...comparisons.map(createComparison));
}

function createComparison({ model, against, verdict, p_value, audit, all, agreement }) {
  const verdictText = { better: "is better than", worse: "is worse than" }[verdict] ?? "shows no clear difference from";
  const finding = createElement("b", {}, audit.stories ? verdictText : "has no audit yet in common with");
  const formatPairedCounts = ({ stories, gained, lost }, kind) =>
    `Of ${formatCount(stories, `${kind} story`, `${kind} stories`)} that both labelled, it alone is right on ` +
    `${formatNumber(gained)}, and the other alone on ${formatNumber(lost)}`;
  const p = p_value < 0.001 ? "p < 0.001" : `p = ${formatNumber(p_value, 3)}`;
  const notes = [
    audit.stories
      ? `${formatPairedCounts(audit, "audited")} (${p}).`
      : all.stories && `${formatPairedCounts(all, "reviewed")}; that is no fair sample.`,
    agreement && `They agree on ${formatPercent(agreement.ratio, 1)} of ${formatStoryCount(agreement.total)}.`,
  ];
  const note = createSpan("note", notes.filter(Boolean).join(" "));
  return createElement("p", {}, createCode(model), " ", finding, " ", createCode(against), ". ", note);
}
