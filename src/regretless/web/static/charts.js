// The charts of both pages, as SVG drawn at its real size so that text stays legible on a phone.

import { decimalsFor, fill, fixed, html, number, svg } from "./dom.js";

const COLOURS = 7;
const DASHES = [null, null, null, "7 3", "2 3", "9 3 2 3", null]; // Past three, colour is not the only cue.
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

export const QUIET = { colour: "var(--quiet)", dash: "5 4", thin: true };

/** The colour and the dashes of the series at a position. */
export function look(position) {
  const dash = position < COLOURS ? DASHES[position] : DASHES[3 + (position % 3)];
  return { colour: `var(--series-${position % COLOURS})`, dash };
}

const stroke = ({ colour, dash, thin }) => ({
  class: thin ? "line thin" : "line",
  style: { color: colour },
  "stroke-dasharray": dash,
});

/** A name beside a sample of its line, or beside the given mark. */
export function named(label, style, mark = svg("path", { d: "M0 7H20", ...stroke(style) })) {
  const sample = svg(
    "svg",
    { width: 20, height: 14, "aria-hidden": "true", style: { color: style.colour } },
    mark,
  );
  return html("span", { class: "named" }, sample, html("bdi", { title: label }, label));
}

export const swatch = (label, style) =>
  named(label, style, svg("rect", { x: 4, y: 1, width: 12, height: 12, rx: 3, class: "solid" }));
export const legend = (entries) => html("div", { class: "legend" }, entries);
export const path = (xs, ys) =>
  xs.map((x, i) => `${i ? "L" : "M"}${x.toFixed(1)} ${ys[i].toFixed(1)}`).join("");
export const text = (x, y, words, anchor = "middle", strong = false) =>
  svg("text", { x, y, "text-anchor": anchor, class: strong && "strong" }, words);

/** The outline of the region between two curves. */
export const between = (xs, lows, highs) =>
  `${path([...xs, ...xs.toReversed()], [...highs, ...lows.toReversed()])}Z`;

/** Map [low, high] onto pixels, with round ticks. `widen` moves the ends out to ticks. */
export function linear(low, high, from, to, count, widen = false) {
  if (!(high - low > 1e-12 * Math.abs(low))) high = low + (Math.abs(low) || 1);
  const rough = (high - low) / Math.max(count, 1);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * [1, 2, 5, 10].find((multiple) => multiple * unit >= 0.8 * rough);
  if (widen) [low, high] = [Math.floor(low / gap + 1e-9) * gap, Math.ceil(high / gap - 1e-9) * gap];
  const scale = (value) => from + ((value - low) / (high - low)) * (to - from);
  const first = Math.ceil(low / gap - 1e-9);
  scale.ticks = Array.from(
    { length: Math.floor(high / gap + 1e-9) - first + 1 },
    (_, i) => (first + i) * gap,
  );
  scale.spell = (value) =>
    gap >= 5000 && gap < 1e14 ? compact.format(value) : fixed(value, Math.max(0, decimalsFor(gap) - 2));
  return Object.assign(scale, { low, high });
}

function logarithmic(high, from, to) {
  const top = Math.log10(Math.max(high, 10));
  const scale = (value) => from + (Math.log10(value) / top) * (to - from);
  scale.ticks = Array.from({ length: Math.floor(top + 1e-9) + 1 }, (_, power) => 10 ** power);
  scale.spell = compact.format;
  return scale;
}

/** Grid lines with their labels, for a vertical scale. */
export function gridLines(y, left, right, spell = y.spell) {
  return y.ticks.map((tick) => [
    svg("path", { d: `M${left} ${y(tick)}H${right}`, class: tick === 0 ? "axis" : "grid" }),
    text(left - 6, y(tick) + 4, spell(tick), "end"),
  ]);
}

/** An element that calls `paint(width)` for its SVG when it is given a new one, and when its width changes. */
export function canvas() {
  const picture = svg("svg", { "aria-hidden": "true" });
  const element = html("div", { class: "chart", role: "img" }, picture);
  let paint, width;
  function repaint() {
    width = element.clientWidth;
    if (!paint || !width) return;
    picture.setAttribute("width", width);
    fill(picture, paint(width));
  }
  new ResizeObserver(() => element.clientWidth !== width && repaint()).observe(element);
  function show(description, height, painter) {
    element.setAttribute("aria-label", description);
    element.style.height = `${height}px`;
    picture.setAttribute("height", height);
    paint = painter;
    repaint();
  }
  return { element, picture, show };
}

const nearest = (xs, distance) => xs.reduce((best, x, i) => (distance(x) < distance(xs[best]) ? i : best), 0);

/** Put each line's name at its end, nudged apart. */
function endLabels(series, x, y, bottom) {
  const ends = series
    .map((each) => ({ each, at: y(Math.min(each.y.at(-1), y.high)) }))
    .sort((a, b) => a.at - b.at);
  ends.forEach((end, i) => (end.at = Math.max(end.at, i ? ends[i - 1].at + 13 : 0)));
  ends.toReversed().forEach((end, i) => (end.at = Math.min(end.at, bottom - 4 - 13 * i)));
  return ends.map(({ each, at }) => {
    const words = each.label.length > 15 ? `${each.label.slice(0, 6)}…${each.label.slice(-8)}` : each.label;
    return text(x(each.x.at(-1)) + 8, at + 4, words, "start", !each.reference);
  });
}

function stackedAreas(series, x, y) {
  let floor = series[0].y.map(() => 0);
  return series.map((each) => {
    const base = floor;
    floor = floor.map((value, i) => value + each.y[i]);
    // Each period is a flat step from its start to its end.
    const edges = each.x.flatMap((start, i) => [x(start), x(each.until[i])]);
    const twice = (values) => values.flatMap((value) => [y(value), y(value)]);
    const outlines = [];
    for (let first = 0, i = 0; i < each.x.length; i++) {
      if (each.until[i] === each.x[i + 1]) continue;
      const part = (values) => values.slice(2 * first, 2 * i + 2);
      outlines.push(between(part(edges), part(twice(base)), part(twice(floor))));
      first = i + 1;
    }
    return svg("path", {
      d: outlines.join(""),
      class: "area",
      "fill-opacity": 0.85,
      style: { color: each.colour },
    });
  });
}

function lines(series, x, y) {
  return series.map((each) => {
    // A reference curve does not set the scale, and stops where it leaves the chart.
    const shown = each.reference ? each.y.findLastIndex((value) => value <= y.high) + 1 : each.y.length;
    const [xs, ys] = [each.x.slice(0, shown).map(x), each.y.slice(0, shown).map(y)];
    const within = (values) => values.map((value) => y(Math.max(y.low, Math.min(value, y.high))));
    const style = { color: each.colour };
    return [
      each.low && svg("path", { d: between(xs, within(each.low), within(each.high)), class: "band", style }),
      svg("path", { d: path(xs, ys), ...stroke(each) }),
      !each.reference && svg("circle", { cx: xs.at(-1), cy: ys.at(-1), r: 3, class: "solid", style }),
    ];
  });
}

/**
 * A chart of series {label, colour, dash, x, y}, with optional `low` and `high`; stacked ones have `until`.
 * The pointer, or the arrow keys, read off its values.
 */
export function seriesChart() {
  const { element, picture, show } = canvas();
  const tip = html("div", { class: "tip", "aria-live": "polite", hidden: true });
  const cursor = svg("path", { class: "axis" });
  let drawn,
    place = null;

  function point(index) {
    const { series, x, bottom, spellX, spellY } = drawn;
    place = index === null ? null : Math.max(0, Math.min(index, series[0].x.length - 1));
    tip.hidden = place === null;
    if (place === null) return cursor.removeAttribute("d");
    const at = series[0].x[place];
    const value = (each) =>
      at > each.x.at(-1) ? "–" : spellY(each.y[nearest(each.x, (other) => Math.abs(other - at))]);
    const rows = series.map((each) =>
      html("div", {}, (each.until ? swatch : named)(each.label, each), value(each)),
    );
    fill(tip, html("b", {}, spellX(at)), rows);
    cursor.setAttribute("d", `M${x(at)} 8V${bottom}`);
    const beside = x(at) > element.clientWidth / 2 ? x(at) - tip.offsetWidth - 10 : x(at) + 10;
    tip.style.left = `${Math.max(0, Math.min(beside, element.clientWidth - tip.offsetWidth))}px`;
  }

  function draw(series, options) {
    const {
      title,
      height = innerWidth > 800 ? 300 : 210,
      from = 0,
      to,
      log,
      top,
      stacked,
      labelled,
      axis = "step",
    } = options;
    const { spellX = (x) => `${axis} ${fixed(x)}`, spellY = number, tickX, tickY, ticks } = options;
    const values = series.flatMap((each) => (each.reference ? [] : each.y));
    const [lowest, highest] = [Math.min(0, ...values), Math.max(0, ...values)];
    show(title, height, (width) => {
      const roomy = labelled && width > 480;
      const [left, right, bottom] = [44, width - (roomy ? 100 : 14), height - 36];
      const y = linear(-lowest > highest / 50 ? lowest : 0, top ?? highest, bottom, 8, height / 60, true);
      const x = log
        ? logarithmic(to, left, right)
        : linear(from, to, left, right, Math.min((right - left) / 90, to - from));
      drawn = { series, x, bottom, spellX, spellY };
      return [
        gridLines(y, left, right, tickY),
        (ticks?.((right - left) / 110) ?? x.ticks).map((tick) =>
          text(x(tick), bottom + 16, (tickX ?? x.spell)(tick)),
        ),
        text((left + right) / 2, height - 3, axis),
        (stacked ? stackedAreas : lines)(series, x, y),
        roomy &&
          endLabels(
            series.filter((each) => each.y.at(-1) <= y.high),
            x,
            y,
            bottom,
          ),
        cursor,
      ];
    });
    if (drawn) point(place);
  }

  element.append(tip);
  element.tabIndex = 0;
  element.setAttribute("role", "group");
  function readAtPointer(event) {
    const pixel = event.clientX - picture.getBoundingClientRect().left;
    if (drawn) point(nearest(drawn.series[0].x, (value) => Math.abs(drawn.x(value) - pixel)));
  }
  for (const type of ["pointerdown", "pointermove"]) element.addEventListener(type, readAtPointer);
  element.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, PageDown: -10, PageUp: 10, Home: -1e9, End: 1e9 }[event.key];
    if (!move || !drawn) return;
    event.preventDefault();
    point((place ?? drawn.series[0].x.length) + move);
  });
  // A touch ends with pointerleave, and its values stay until the focus moves.
  element.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && drawn && point(null));
  for (const leaving of ["pointercancel", "blur"])
    element.addEventListener(leaving, () => drawn && point(null));
  return { element, draw };
}

/** A chart under its heading. */
export const titled = (title, chart, ...beside) =>
  html(
    "figure",
    { class: "stack" },
    html("figcaption", { class: "row apart" }, html("h2", {}, title), beside),
    chart.element,
  );

/** An estimate and its limits on the scale [low, high]. A limit that is unknown runs off the end. */
export function interval(estimate, from, to, low, high, colour) {
  const share = (value) => `${2 + 96 * Math.max(0, Math.min(1, (value - low) / (high - low || 1)))}%`;
  const bar = (x1, x2, more) => svg("line", { x1, x2, y1: 8, y2: 8, "stroke-linecap": "round", ...more });
  return svg(
    "svg",
    { class: "interval", height: 16, "aria-hidden": "true", style: { color: colour } },
    bar("2%", "98%", { class: "grid" }),
    bar(share(from ?? low), share(to ?? high), { stroke: "currentColor", "stroke-width": 6, opacity: 0.4 }),
    svg("circle", { cx: share(estimate), cy: 8, r: 4.5, class: "solid" }),
  );
}
