// The "Learning" view: the learner's status and accuracy series, and the model store's log.

import { getJson } from "../api.js";
import {
  $,
  createCell,
  createCode,
  createElement,
  formatCount,
  formatPercent,
  formatStoryCount,
  formatTime,
  hasChanged,
} from "../dom.js";
import { formatLabels } from "../labels.js";
import { createAccuracyChart } from "./chart.js";

const SUMMARY_POINT_COUNT = 10;
const STATE_TEXT = {
  learning: "Learning from editors’ decisions.",
  suspended: "Updates are suspended.",
  retraining_only: "This model takes no updates, so it learns only by retraining.",
};

export async function showModelStore({ facet }) {
  const { learning, log } = await getJson("store", { facet });
  const width = $("#chart").clientWidth;
  if (!width || !hasChanged($("#learning"), [facet, learning, log, width])) return;
  showLearning(facet, learning, width);
  showLog(log);
}

function showLearning(facet, learning, width) {
  const hasPoints = Boolean(learning?.points.length);
  $("#legend").hidden = !hasPoints;
  $("#learner").textContent = learning
    ? describeLearner(facet, learning)
    : "No learner has reported. newsdesk run starts one.";
  $("#chart").replaceChildren(hasPoints ? createAccuracyChart(learning.points, learning.promotions, width) : "");
  if (!hasPoints) return;
  const recent = learning.points.slice(-SUMMARY_POINT_COUNT);
  const sumWeighted = (getValue) => recent.reduce((sum, point) => sum + point.story_count * getValue(point), 0);
  const storyCount = sumWeighted(() => 1);
  for (const series of ["accuracy", "frozen_accuracy"]) {
    $(`#legend .${series} b`).textContent = formatPercent(sumWeighted((point) => point[series]) / storyCount, 1);
  }
  const method = recent.some((point) => point.is_estimate) ? "estimated from corrections" : "by audits and true labels";
  $("#legend .note").textContent = `The latest ${formatStoryCount(storyCount)}, ${method}`;
}

function describeLearner(facet, learning) {
  const { state, time, example_count, review_rate, new_classes, is_retraining, last_retraining: last } = learning;
  const sentences = [
    STATE_TEXT[state],
    `It holds ${formatCount(example_count, "example", "examples")}.`,
    review_rate && `Editors correct about ${formatPercent(review_rate)} of the mistakes.`,
    new_classes.length && `New labels: ${formatLabels(facet, new_classes)}.`,
    is_retraining && "It is retraining now.",
    last && `Last retraining, ${formatTime(1000 * last.time)}: ${last.outcome} (${last.detail}).`,
    `Reported at ${formatTime(1000 * time)}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

function showLog(log) {
  $("#log table").hidden = !log?.length;
  $("#log .empty").textContent = log
    ? log.length
      ? ""
      : "No model has been promoted."
    : "The monitor has no --store.";
  const createEntry = ({ at: timestamp, model, action, author, reason }, index) =>
    createElement(
      "tr",
      {},
      createCell(formatTime(timestamp)),
      createCell(createCode(model), !index && "current"),
      createCell(reason, `${action === "rollback" ? "rolled back" : "promoted"} by ${author}`),
    );
  $("#log tbody").replaceChildren(...(log ?? []).map(createEntry));
}
