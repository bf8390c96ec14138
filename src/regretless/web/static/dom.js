// Building elements, and spelling numbers. Text only ever enters a page as a text node.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const each of Object.entries(value)) element.style.setProperty(...each);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replace an element's children. Arrays are flattened, and null and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const byId = (id) => document.getElementById(id);
export const button = (text, onclick, attributes = {}) =>
  html("button", { type: "button", onclick, ...attributes }, text);
export const card = (...children) => html("section", { class: "card stack" }, children);
export const aside = (...text) => html("p", { class: "quiet small" }, text);

/** Set text only if it has changed, so that a selection survives and a screen reader says it once. */
export function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

export function field(label, control, help, kind = "") {
  return html(
    "label",
    { class: `field ${kind}` },
    html("span", {}, label),
    control,
    help && html("small", {}, help),
  );
}

export function checkbox(label, checked, change) {
  const box = html("input", { type: "checkbox", checked, onchange: () => change(box.checked) });
  return html("label", { class: "tick" }, box, label);
}

/** A place for a table, which scrolls sideways, by keyboard too. */
export const scroller = (label) =>
  html("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": label });

/** A table whose rows are headed by their first cell. */
export function table(headings, rows) {
  const line = ([first, ...rest]) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, first),
      rest.map((cell) => html("td", {}, cell)),
    );
  const head = html(
    "thead",
    {},
    html(
      "tr",
      {},
      headings.map((heading) => html("th", { scope: "col" }, heading)),
    ),
  );
  return html("table", {}, head, html("tbody", {}, rows.map(line)));
}

/** A titled block of text with a button that copies it. */
export function copyable(title, text) {
  const block = html("pre", {}, text);
  async function copy() {
    getSelection().selectAllChildren(block);
    try {
      await navigator.clipboard.writeText(text);
      action.textContent = "Copied";
    } catch {
      action.textContent = "Selected; press Ctrl-C"; // A page served over plain HTTP has no clipboard.
    }
    setTimeout(() => (action.textContent = "Copy"), 2500);
  }
  const action = button("Copy", copy, { class: "plain", "aria-label": `Copy: ${title}` });
  return html("div", {}, html("div", { class: "row apart" }, html("h3", {}, title), action), block);
}

const formats = new Map();

/** A number with a fixed count of decimals; a dash if it is unknown. */
export function fixed(value, decimals = 0) {
  if (value == null) return "–";
  if (Math.abs(value) >= 1e15 || (value && decimals > 8)) return value.toExponential(2);
  const digits = Math.min(decimals, 8);
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay: "negative" };
  if (!formats.has(digits)) formats.set(digits, new Intl.NumberFormat("en", options));
  return formats.get(digits).format(value).replace("-", "−");
}

/** The decimals that show three figures of a size. */
export const decimalsFor = (size) => (size ? Math.max(0, 2 - Math.floor(Math.log10(Math.abs(size)))) : 0);
export const number = (value) => fixed(value, decimalsFor(value));
export const percent = (share, decimals = 0) => (share == null ? "–" : `${fixed(100 * share, decimals)}%`);
export const counted = (count, noun) => `${fixed(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Follow the system's light or dark look until this button is pressed. */
export function themeButton() {
  const root = document.documentElement;
  if (localStorage.theme) root.dataset.theme = localStorage.theme;
  function flip() {
    const now = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
    localStorage.theme = root.dataset.theme = now === "dark" ? "light" : "dark";
  }
  const label = "Switch between light and dark";
  return button("◐", flip, { "aria-label": label, title: label });
}
