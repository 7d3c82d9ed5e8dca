// A line chart of accuracy with and without learning, with a marker at each promotion.

import { formatPercent, formatStoryCount, formatTime } from "../dom.js";

const HEIGHT = 260;
const MARGIN = { top: 24, right: 14, bottom: 26, left: 42 };
const MAX_TICKS = 5;

function createShape(tagName, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Return round percentages, as ratios, that span `values`. */
function computeTicks(values) {
  const [min, max] = [Math.max(0, 100 * Math.min(...values) - 2), Math.min(100, 100 * Math.max(...values) + 2)];
  const step = [1, 2, 5, 10, 20].find((size) => (max - min) / size <= MAX_TICKS);
  const [first, last] = [Math.floor(min / step), Math.ceil(max / step)];
  return Array.from({ length: last - first + 1 }, (_, index) => ((first + index) * step) / 100);
}

/** Points are evenly spaced: each covers a run of stories, so a quiet night takes no room. */
export function createAccuracyChart(points, promotions, width) {
  const ticks = computeTicks(points.flatMap((point) => [point.accuracy, point.frozen_accuracy]));
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const spacing = (right - MARGIN.left) / Math.max(1, points.length - 1);
  const toX = (index) => MARGIN.left + index * spacing;
  const toY = (ratio) => bottom - ((ratio - ticks[0]) / (ticks.at(-1) - ticks[0])) * (bottom - MARGIN.top);
  const createTooltip = (text) => createShape("title", {}, text);

  const grid = ticks.flatMap((tick) => [
    createShape("line", { class: "grid", x1: MARGIN.left, x2: right, y1: toY(tick), y2: toY(tick) }),
    createShape("text", { x: MARGIN.left - 8, y: toY(tick) + 4, "text-anchor": "end" }, formatPercent(tick)),
  ]);
  const lastIndex = points.length - 1;
  const times = [...new Set([0, width > 600 ? lastIndex >> 1 : 0, lastIndex])].map((index) => {
    const anchor = index === 0 ? "start" : index === lastIndex ? "end" : "middle";
    return createShape(
      "text",
      { x: toX(index), y: HEIGHT - 6, "text-anchor": anchor },
      formatTime(1000 * points[index].time),
    );
  });
  const lines = ["frozen_accuracy", "accuracy"].flatMap((series) => [
    createShape("polyline", {
      class: series,
      points: points.map((point, index) => [toX(index), toY(point[series])]).join(" "),
    }),
    createShape("circle", { class: series, cx: toX(lastIndex), cy: toY(points.at(-1)[series]), r: 3 }),
  ]);
  const hoverAreas = points.map((point, index) =>
    createShape(
      "rect",
      { class: "hover", x: toX(index) - spacing / 2, y: MARGIN.top, width: spacing, height: bottom - MARGIN.top },
      createTooltip(
        `${formatTime(1000 * point.time)}: ${formatPercent(point.accuracy, 1)} with learning, ` +
          `${formatPercent(point.frozen_accuracy, 1)} without, ${point.is_estimate ? "estimated" : "measured"} ` +
          `on ${formatStoryCount(point.story_count)}`,
      ),
    ),
  );
  const markers = promotions
    .filter(({ time }) => time >= points[0].time)
    .map(({ time, model, reason }) => {
      const x = toX(Math.min(lastIndex, points.findLastIndex((point) => point.time <= time) + 0.5));
      return createShape(
        "path",
        { class: "promotion", d: `M${x},${bottom}V${MARGIN.top - 6}l-5,-9h10l-5,9` },
        createTooltip(`${formatTime(1000 * time)}: promoted ${model}. ${reason}`),
      );
    });
  const attributes = {
    viewBox: `0 0 ${width} ${HEIGHT}`,
    role: "img",
    "aria-label": "Accuracy with and without learning",
  };
  return createShape("svg", attributes, ...grid, ...times, ...lines, ...hoverAreas, ...markers);
}
