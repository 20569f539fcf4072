// Scales, axes and marks. A series has a shape as well as a colour, so colour is never the only cue.

const SHAPES = [
  "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0",
  "M-4.5-4.5h9v9h-9z",
  "M0-6L6 5H-6z",
  "M0-6.5L6.5 0 0 6.5-6.5 0z",
  "M0 6L6-5H-6z",
  "M-2-6h4v4h4v4h-4v4h-4v-4h-4v-4h4z",
];

function marker(index, x, y, title) {
  const attributes = { class: `mark ${colourOf(index)}`, d: SHAPES[index % SHAPES.length] };
  return svg("path", { ...attributes, transform: `translate(${x} ${y})` }, title && svg("title", {}, title));
}

const swatch = (index) => svg("svg", { class: "swatch", viewBox: "-7 -7 14 14", "aria-hidden": "true" }, marker(index, 0, 0));
const named = (run) => el("span", { class: "named" }, swatch(run.series), el("span", {}, run.name));
const legend = (runs) => el("ul", { class: "legend" }, runs.map((run) => el("li", {}, named(run))));
const segment = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });

// An axis gives its ticks, their labels, and where a value falls between 0 and 1.
function linearAxis(low, high, format) {
  const rough = (high - low || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((times) => times * power).find((size) => size >= rough * 0.999);
  const first = Math.floor(low / step + 1e-9);
  const count = Math.max(1, Math.ceil(high / step - 1e-9) - first);
  const ticks = Array.from({ length: count + 1 }, (_, at) => (first + at) * step);
  return { ticks, format, place: (value) => (value / step - first) / count };
}

function logAxis(low, high, format) {
  const [from, to] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const ticks = Array.from({ length: to - from + 1 }, (_, at) => 10 ** (from + at));
  return { ticks, format, isLog: true, place: (value) => (Math.log10(value) - from) / (to - from) };
}

function amountAxis(values, format) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  return low > 0 && high / low > 50 ? logAxis(low, high, format) : linearAxis(0, high * 1.05, format);
}

function shareAxis(values) {
  const [low, high] = [Math.max(0, Math.min(...values) - 0.03), Math.min(1, Math.max(...values) + 0.03)];
  return linearAxis(low, high, (share) => `${rounded(100 * share)}%`);
}

// Drawn at the width it is shown at, so that text keeps its size on a narrow screen.
function plot({ label, x, y, xTitle, height = 260 }, marks) {
  const holder = el("div", { class: "plot-holder" });
  holder.style.height = `${height}px`;
  const draw = (width) => {
    const box = { left: 44, right: width - 24, top: 12, bottom: height - 44 };
    const px = (value) => box.left + x.place(value) * (box.right - box.left);
    const py = (value) => box.bottom - y.place(value) * (box.bottom - box.top);
    const rows = y.ticks.map((tick) => [
      segment("grid", box.left, py(tick), box.right, py(tick)),
      svg("text", { x: box.left - 10, y: py(tick) + 4, "text-anchor": "end" }, y.format(tick)),
    ]);
    const centred = (text, at, down) => svg("text", { x: at, y: box.bottom + down, "text-anchor": "middle" }, text);
    const columns = spaced(x, px).map((tick) => centred(x.format(tick), px(tick), 19));
    const title = centred(xTitle + (x.isLog ? ", log scale" : ""), (box.left + box.right) / 2, 39);
    fill(holder, svg("svg", { width, height, role: "img", "aria-label": label }, rows, columns, title, marks(px, py, box)));
  };
  new ResizeObserver(([entry]) => entry.contentRect.width && draw(entry.contentRect.width)).observe(holder);
  return holder;
}

function spaced(axis, px) {
  let edge = -Infinity;
  return axis.ticks.filter((tick) => {
    const half = axis.format(tick).length * 3.6 + 5;
    const fits = px(tick) - half >= edge;
    if (fits) edge = px(tick) + half;
    return fits;
  });
}

// Names beside their points, where there is room. Points that overlap share a label. The legend has them all.
function pointLabels(each, box) {
  const points = [];
  for (const point of each) {
    const twin = points.find((other) => Math.hypot(other.x - point.x, other.y - point.y) < 10);
    if (twin) twin.name += `, ${point.name}`;
    else points.push({ ...point });
  }
  const taken = points.map(({ x, y }) => ({ left: x - 6, right: x + 6, y }));
  const isFree = (spot) =>
    spot.left >= box.left &&
    spot.right <= box.right + 20 &&
    taken.every((other) => spot.right <= other.left || spot.left >= other.right || Math.abs(spot.y - other.y) >= 13);
  return points.map(({ x, y, name }) => {
    const width = name.length * 7;
    const right = (down) => ({ left: x + 10, right: x + 10 + width, y: y + down, x: x + 10, anchor: "start" });
    const left = (down) => ({ left: x - 10 - width, right: x - 10, y: y + down, x: x - 10, anchor: "end" });
    const above = { left: x - width / 2, right: x + width / 2, y: y - 18, x, anchor: "middle" };
    const isCrowded = points.some((other) => Math.abs(other.y - y) < 13 && other.x > x && other.x < x + width + 40);
    const spots = [...(isCrowded ? [left(0), right(0)] : [right(0), left(0)]), above, right(-15), left(-15), right(15), left(15)];
    const spot = spots.find(isFree);
    if (!spot) return null;
    taken.push(spot);
    return svg("text", { class: "label", x: spot.x, y: spot.y + 4, "text-anchor": spot.anchor }, name);
  });
}

function polyline(index, points) {
  return svg("polyline", { class: `line ${colourOf(index)}`, points: points.map((point) => point.join()).join(" ") });
}
