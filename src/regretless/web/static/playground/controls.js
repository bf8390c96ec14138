// Controls for policies and problems, made from the settings that the engine describes.

import { look, named } from "../charts.js";
import { aside, button, card, field, fill, html } from "../dom.js";
import { wholeNumber } from "./address.js";

const UP_FRONT = ["epsilon", "arms", "states", "size", "drift", "period"]; // The others are folded away.
export const nameOf = (spec) => spec.split(":")[0].trim().toLowerCase();

function settingControl(setting, value, change, explained) {
  const label = setting.name === "epsilon" ? "ε" : setting.name.replaceAll("_", " ");
  const help = explained && setting.description;
  const own = {
    name: setting.name,
    "aria-label": setting.name,
    title: `${setting.description}: ${setting.allowed}`,
  };
  if (setting.choices) {
    const options = setting.choices.map((each) =>
      html("option", { selected: each === (value ?? setting.default) }, each),
    );
    return field(
      label,
      html("select", { ...own, onchange: (event) => change(event.target.value) }, options),
      help,
    );
  }
  const blank = setting.default === "none";
  const placeholder = blank
    ? (setting.description.match(/(\d+) by default/)?.[1] ?? "none")
    : setting.default;
  const box = html("input", { ...own, value: value ?? (blank ? "" : setting.default), placeholder });
  box.addEventListener("change", () => change(box.value.trim()));
  if (!setting.slider) return field(label, box, help);
  const [min, max] = setting.slider;
  const slider = html("input", {
    ...own,
    name: null,
    type: "range",
    min,
    max,
    step: 0.01,
    value: box.value || min,
  });
  slider.addEventListener("input", () => change((box.value = slider.value)));
  box.addEventListener("change", () => (slider.value = box.value || (blank ? min : setting.default)));
  return field(label, [slider, box], help, "slid");
}

/** The controls of one policy or problem. `change` gets its new spec. */
function settingsOf(entries, spec, change) {
  const entry = entries.find((each) => each.name === nameOf(spec));
  if (!entry) return [];
  const pairs = spec
    .split(":")
    .slice(1)
    .map((pair) => pair.split("=").map((part) => part.trim()));
  const values = new Map(pairs.map(([key, value]) => [key.replaceAll("-", "_"), value]));
  const control = (explained) => (setting) =>
    settingControl(
      setting,
      values.get(setting.name),
      (value) => {
        if (value === "" || value === setting.default) values.delete(setting.name);
        else values.set(setting.name, value);
        change([entry.name, ...[...values].map((pair) => pair.join("="))].join(":"));
      },
      explained,
    );
  const folded = entry.settings.filter((setting) => !UP_FRONT.includes(setting.name));
  const more = html(
    "div",
    { class: "stack" },
    aside(`${entry.summary} ${entry.more}`),
    folded.map(control(true)),
  );
  return [
    entry.settings.filter((setting) => !folded.includes(setting)).map(control(false)),
    html("details", {}, html("summary", {}, folded.length ? "About and settings" : "About"), more),
  ];
}

const option = (entry, chosen) =>
  html("option", { value: entry.name, selected: entry.name === chosen, title: entry.summary }, entry.name);

/** A placeholder for a name that a link gave and the menu lacks, so that every real option can be chosen. */
const createUnknownOption = (entries, name) =>
  !entries.some((entry) => entry.name === name) && html("option", { selected: true, disabled: true }, name);

function policyMenu(app, label, chosen, choose) {
  const groups = app.catalog.principles.map(({ name }) => {
    const members = app.family.policies.filter((entry) => entry.principle === name);
    return html(
      "optgroup",
      { label: name },
      members.map((entry) => option(entry, chosen)),
    );
  });
  return html(
    "select",
    { "aria-label": label, id: "policy-menu", onchange: (event) => choose?.(event.target.value) },
    createUnknownOption(app.family.policies, chosen),
    groups,
  );
}

/** The policies that run side by side, each with its settings. */
export function policiesCard(app, title = "Policies") {
  const { policies } = app.state;
  const entries = policies.map((spec, position) => {
    const remove = button(
      "✕",
      () => app.reshape({ policies: app.state.policies.toSpliced(position, 1) }, "policy-menu"),
      {
        class: "plain",
        "aria-label": `Remove ${nameOf(spec)}`,
        disabled: policies.length === 1,
      },
    );
    const change = (changed) => app.set({ policies: app.state.policies.with(position, changed) });
    const heading = html("div", { class: "row apart" }, named(nameOf(spec), look(position)), remove);
    const group = { class: "policy stack", role: "group", "aria-label": nameOf(spec) };
    return html("div", group, heading, settingsOf(app.family.policies, spec, change));
  });
  const menu = policyMenu(app, "Policy to add", "auto");
  const add = button(
    "Add",
    () => app.reshape({ policies: [...app.state.policies, menu.value] }, "policy-menu"),
    {
      disabled: policies.length >= app.catalog.limits.policies,
    },
  );
  menu.style.flex = 1;
  return card(html("h2", {}, title), entries, html("div", { class: "row" }, menu, add));
}

/** The one policy that is looked into. */
export function policyCard(app) {
  const [spec] = app.state.policies;
  const menu = policyMenu(app, "Policy", nameOf(spec), (name) =>
    app.reshape({ policies: [name] }, "policy-menu"),
  );
  return card(
    html("h2", {}, "Policy"),
    menu,
    settingsOf(app.family.policies, spec, (changed) => app.set({ policies: [changed] })),
  );
}

export function problemCard(app, ...more) {
  const { problem } = app.state;
  const options = app.family.problems.map((entry) => option(entry, nameOf(problem)));
  const unknownOption = createUnknownOption(app.family.problems, nameOf(problem));
  const menu = html("select", { "aria-label": "Problem", id: "problem-menu" }, unknownOption, options);
  menu.addEventListener("change", () => app.reshape({ problem: menu.value }, menu.id));
  return card(
    html("h2", {}, "Problem"),
    menu,
    settingsOf(app.family.problems, problem, (spec) => app.set({ problem: spec })),
    more,
  );
}

/** A box for a whole number in the state. The app keeps it up to date. */
export function numberBox(app, key, also = () => ({})) {
  const box = html("input", { inputmode: "numeric", name: key, "data-state": key, value: app.state[key] });
  box.addEventListener("change", () =>
    app.set({ [key]: wholeNumber(box.value), ...also(wholeNumber(box.value)) }),
  );
  return box;
}

export const horizonField = (app) =>
  field(
    "horizon",
    numberBox(app, "horizon", (step) => ({ step })),
  );
export const seedField = (app) => field("seed", numberBox(app, "seed"));

export const newBandit = (app, changes = {}) =>
  button("New bandit", () => app.set({ seed: (Number(app.state.seed) || 0) + 1, ...changes }));
export const presets = (app, states) =>
  Object.entries(states).map(([name, state]) => button(name, () => app.reshape(state)));

/** The buttons that move through time. */
export function transport(app, jumps, ...more) {
  const move = (steps) => () => app.move(steps);
  const buttons = html(
    "div",
    { class: "row" },
    button("Play", () => app.play(!app.playing), { class: "primary", id: "play" }),
    button("Step", move(1)),
    jumps.map((steps) => button(steps === -1 ? "Back" : `+${steps}`, move(steps))),
    button("Restart", () => app.set({ step: 1 })),
  );
  return [
    buttons,
    html("div", { class: "row" }, html("label", { class: "tick" }, "step", numberBox(app, "step")), more),
  ];
}

/** The five principles, each with its policies. Pressing one brings it into the view, or takes it out. */
export function principlesMap(app, element) {
  const present = app.state.policies.map(nameOf);
  function chip({ name, summary }) {
    const [id, pressed] = [`chip-${name}`, present.includes(name)];
    function toggle() {
      const others = app.state.policies.filter((spec) => nameOf(spec) !== name);
      const policies = app.view.single ? [name] : pressed ? others : [...others, name];
      if (policies.length) app.reshape({ policies }, id);
    }
    return button(name, toggle, { id, class: "chip", title: summary, "aria-pressed": String(pressed) });
  }
  const cards = app.catalog.principles.map(({ name, text }) => {
    const members = app.family.policies.filter((entry) => entry.principle === name);
    const section = card(html("h3", {}, name), aside(text), html("div", { class: "row" }, members.map(chip)));
    section.classList.toggle(
      "used",
      members.some((entry) => present.includes(entry.name)),
    );
    return section;
  });
  const hint = app.view.single ? "Press a policy to look inside it." : "Press a policy to add or remove it.";
  fill(
    element,
    html(
      "div",
      { class: "row" },
      html("h2", {}, "Five ways to explore."),
      html("span", { class: "quiet" }, hint),
    ),
    html("div", { class: "principles" }, cards),
  );
}
