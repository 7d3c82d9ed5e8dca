// DOM builders and formatters. Strings are only inserted as text nodes, never as markup.

export const $ = (selector) => document.querySelector(selector);

export function createElement(tagName, properties, ...children) {
  const node = Object.assign(document.createElement(tagName), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const createSpan = (className, ...children) => createElement("span", { className }, ...children);

export const createButton = (className, onclick, ...children) =>
  createElement("button", { className, onclick, type: "button" }, ...children);

export const createCode = (text) => createElement("code", {}, text);

export const createCell = (content, note) => createElement("td", {}, content, note && createSpan("note", note));

export function showMessage(node, className, ...children) {
  node.className = `message ${className}`;
  node.replaceChildren(...children);
}

export function applyStyle(node, style) {
  Object.assign(node.style, style);
  return node;
}

let renderedData = new WeakMap();

/** Return whether `data` changed since the last call for `container`. Re-rendering loses focus and selection. */
export function hasChanged(container, data) {
  const text = JSON.stringify(data);
  return renderedData.get(container) !== text && renderedData.set(container, text);
}

export function invalidateRenderedData() {
  renderedData = new WeakMap();
}

export function fillList(list, items, emptyText) {
  list.replaceChildren(...(items.length ? items : [createElement("li", { className: "empty" }, emptyText)]));
}

export function selectTab(tabs, value) {
  for (const tab of tabs.children) tab.ariaPressed = tab.value === value;
}

export const formatNumber = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });

export const formatPercent = (ratio, digits = 0) => `${(100 * ratio).toFixed(digits)}%`;

export const formatCount = (total, singular, plural) => `${formatNumber(total)} ${total === 1 ? singular : plural}`;

export const formatStoryCount = (total) => formatCount(total, "story", "stories");

export function formatTime(timestamp) {
  const isToday = new Date(timestamp).toDateString() === new Date().toDateString();
  return new Date(timestamp).toLocaleString([], { timeStyle: "short", dateStyle: isToday ? undefined : "medium" });
}

/** Mark `node` as containing text of the story in `row`, so that `clearWithdrawn` can find it. */
export function markStoryElement(node, row) {
  node.dataset.row = row;
  return node;
}

const findStoryElements = () => [...document.querySelectorAll("[data-row]")];

export const getDisplayedRows = () => [...new Set(findStoryElements().map((node) => node.dataset.row))];

/** Empty the elements of `rows`. Each keeps its height, so that the layout does not shift. */
export function clearWithdrawn(rows) {
  for (const node of findStoryElements().filter((node) => rows.includes(Number(node.dataset.row)))) {
    node.style.minHeight = `${node.offsetHeight}px`;
    node.replaceChildren(createSpan("withdrawn", "Withdrawn"));
    delete node.dataset.row;
  }
}
