// Building nodes and formatting numbers. Strings only ever become text nodes, never markup.

const SERIES_COLOURS = 7;
const OUTCOMES = {
  correct: ["Correct", "✓"],
  wrong: ["Wrong", "✕"],
  no_answer: ["No answer", "∅"],
  truncated: ["Truncated", "…"],
  refused: ["Refused", "⊘"],
  ungraded: ["Ungraded", "•"],
  skipped: ["Skipped", "»"],
  failed: ["Failed", "!"],
  pending: ["Pending", "○"],
};

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== null && value !== undefined && value !== false) node.setAttribute(name, value);
  }
  for (const child of present(children)) node.append(child);
  return node;
}

const el = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
function fill(node, ...children) {
  node.replaceChildren();
  build(node, {}, children);
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const whole = (value) => Math.round(value).toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
// Python rounds 46.25 down and toFixed rounds it up, and one page must not show both.
const tenths = (value) => (value % 1 === 0.25 ? value - 0.05 : value).toFixed(1);
const percent = (share) => `${tenths(100 * share)}%`;
const span = ([low, high]) => `${tenths(100 * low)}–${percent(high)}`;
const rounded = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const compact = (value) => (value >= 1000 ? `${rounded(value / 1000)}k` : rounded(value));
const dollars = (value) => `$${rounded(value)}`;
const duration = (seconds) => (seconds && seconds < 1 ? `${rounded(seconds * 1000)} ms` : `${rounded(seconds)} s`);
const colourOf = (index) => `s${index % SERIES_COLOURS}`;

const outcomeGlyph = (name) => el("span", { class: `glyph tone ${name}`, "aria-hidden": "true" }, OUTCOMES[name][1]);

function card(id, title, about, ...body) {
  const heading = el("header", {}, el("h2", {}, title), about && el("p", {}, about));
  return el("section", { class: "card", id }, heading, body);
}

const note = (text) => text && el("p", { class: "note" }, text);

function table(label, headings, rows) {
  const line = ([first, ...rest]) =>
    el("tr", {}, el("th", { scope: "row" }, first), rest.map((cell) => el("td", {}, cell)));
  const head = el("thead", {}, el("tr", {}, headings.map((text) => el("th", { scope: "col" }, text))));
  const grid = el("table", { class: "plain" }, head, el("tbody", {}, rows.map(line)));
  return el("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": label }, grid);
}

// Every chart also gives its numbers, for keyboards, screen readers and copying.
const numbers = (headings, rows) =>
  el("details", { class: "numbers" }, el("summary", {}, "Numbers"), table("Numbers", headings, rows));

function choice(label, options, change) {
  const select = el(
    "select",
    { "aria-label": label, change: () => change(select.value) },
    options.map(([value, text]) => el("option", { value }, text)),
  );
  return el("label", { class: "choice" }, el("span", {}, label), select);
}

function checkbox(label, change) {
  const box = el("input", { type: "checkbox", change: () => change(box.checked) });
  return el("label", { class: "choice" }, box, label);
}

function themeButton() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
  const button = el("button", { id: "theme" });
  const label = () => fill(button, isDark() ? "Light" : "Dark");
  const stored = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null; // a browser may deny storage to a file
    }
  };
  root.dataset.theme = stored((storage) => storage.getItem("aimo-theme")) ?? "";
  button.addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    stored((storage) => storage.setItem("aimo-theme", root.dataset.theme));
    label();
  });
  system.addEventListener("change", label);
  label();
  return button;
}

// Of a group's buttons only one is a tab stop, and the arrow keys move it.
function arrowKeys(group, columns, arrive = () => {}) {
  const steps = { ArrowUp: -columns, ArrowDown: columns, ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
  group.addEventListener("keydown", (event) => {
    const buttons = [...group.querySelectorAll("button")];
    const from = buttons.indexOf(event.target);
    if (from < 0 || !(event.key in steps) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const to = from + steps[event.key];
    const next = Number.isFinite(to) ? buttons[to] : buttons.at(to < 0 ? 0 : -1);
    if (!next) return;
    buttons[from].tabIndex = -1;
    next.tabIndex = 0;
    next.focus();
    arrive(next);
  });
}
