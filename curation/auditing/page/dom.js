"use strict";

const audit = JSON.parse(document.getElementById("data").textContent);
const rowsById = new Map(audit.examples.map((row) => [row.row_id, row]));

/** Create an element from `tag.class.class`. Strings among `children` become text nodes, never markup. */
function create(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  return setChildren(element, children);
}

/** Nested arrays are flattened, and `false`, `null` and `""` are skipped. */
function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const { assign } = Object;
const createButton = (classes, onclick, ...children) => assign(create(`button.${classes}`, children), { onclick });
const createList = (selector, items) => create(selector, ...items.map((item) => create("li", item)));
const createDetails = (summary, content) => create("details.more", create("summary", summary), content);
const createSelect = (ariaLabel, options, onchange) => assign(create("select", options), { ariaLabel, onchange });
const createBar = (className, share) => setPercent(create(`.${className}`), "width", share);

function setPercent(element, property, share) {
  element.style[property] = `${100 * share}%`;
  return element;
}

/** The first column is text, and the others are numbers. */
function createTable(headers, rows) {
  const createRow = (tag, cells) => create("tr", ...cells.map((cell) => create(tag, cell)));
  const body = create("tbody", ...rows.map((row) => createRow("td", row)));
  return create(".table-scroll", create("table", create("thead", createRow("th", headers)), body));
}

/** Return `text` with each occurrence of one of `terms` highlighted. */
function highlightTerms(text, terms) {
  if (!terms.length) return text;
  const pattern = new RegExp(`(${terms.map((term) => term.replace(/[^\w\u0080-\uffff]/g, "\\$&")).join("|")})`, "i");
  return text.split(pattern).map((part, index) => (index % 2 ? create("mark.match", part) : part));
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const clamp = (number, min, max) => Math.min(max, Math.max(min, number));
const formatCount = (count) => count.toLocaleString("en");
const formatName = (name) => name.replaceAll("_", " ");
const formatValue = (value) =>
  typeof value === "number" ? value.toLocaleString("en", { maximumFractionDigits: 3 }) : String(value ?? "–");
const formatCost = (usd) => `$${usd.toFixed(usd && usd < 0.1 ? 4 : 2)}`;

function formatPercent(count, total) {
  const percent = total ? (100 * count) / total : 0;
  if (percent > 0 && percent < 0.1) return "<0.1%";
  return percent > 99.9 && percent < 100 ? ">99.9%" : `${percent.toFixed(1).replace(".0", "")}%`;
}

function formatDuration(seconds) {
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}
