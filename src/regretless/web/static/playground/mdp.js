// Agents side by side on an MDP, with a map of where each has been.

import { legend, look, named, seriesChart, titled } from "../charts.js";
import { aside, card, fill, html, number, percent, scroller, table } from "../dom.js";
import {
  horizonField,
  nameOf,
  policiesCard,
  presets,
  problemCard,
  seedField,
  transport,
} from "./controls.js";
import { heatCell, later, regretText, runsField, runsText, seriesOf, shareText, stride } from "./race.js";

// The sea has no chance in it, so one run tells its story.
const PRESETS = { RiverSwim: { problem: "riverswim", runs: 10 }, DeepSea: { problem: "deep-sea", runs: 1 } };
const RIVER =
  "Swimming left is easy and pays a little. The large reward is at the far right, against the current.";
const STORIES = {
  riverswim: RIVER,
  "riverswim-episodic": RIVER,
  "deep-sea":
    "Each dive sinks from the top left. Only going right at every step, at a small cost, finds the treasure in the outlined corner.",
};
const DECADES = 3; // Colour spans this many powers of ten below the busiest state.

function visitMap({ label, shares }, position, layout, busiest) {
  const [rows, columns] = layout ?? [1, shares.length];
  const spelled = rows === 1 && columns <= 10;
  const cells = shares.map((share, state) => {
    const strength = share ? Math.max(0.06, 1 + Math.log10(share / busiest) / DECADES) : 0;
    const words = spelled ? shareText(share) : "";
    const kind = `${share ? "cell" : "never"} ${layout && state === shares.length - 1 ? "goal" : ""}`;
    return heatCell(strength, look(position).colour, words, {
      class: kind,
      title: `state ${state}: ${percent(share, 2)} of steps`,
    });
  });
  const attributes = {
    class: rows === 1 ? "heat river" : "heat square",
    role: "img",
    "aria-label": `${label} spent ${percent(shares.at(-1), 1)} of its steps in the last state`,
    style: { "grid-template-columns": `repeat(${columns}, minmax(0, 1fr))` },
  };
  return html(
    "figure",
    { class: "stack" },
    html("figcaption", {}, named(label, look(position))),
    html("div", attributes, cells),
  );
}

export const mdp = {
  tab: "MDPs",
  title: "Who finds the distant reward?",
  lead: "When the prize takes many steps in a row, random dithering stalls. Optimism and posterior sampling commit to a plan.",
  family: "mdp",
  topic: "race",
  defaults: {
    ...PRESETS.RiverSwim,
    policies: ["q-learning", "rmax", "mbie-eb", "psrl"],
    step: 5000,
    horizon: 5000,
    seed: 0,
  },
  question: (state) => ({ ...state, family: mdp.family }),
  stride,
  pause: 40,

  transport: (app) => transport(app, [5000], presets(app, PRESETS)),
  setup: (app) => [
    policiesCard(app, "Agents"),
    problemCard(app, runsField(app), horizonField(app), seedField(app)),
  ],

  stage(app, element) {
    const [regret, reward] = [seriesChart(), seriesChart()];
    const [maps, story, key, note, results] = [
      html("div", { class: "maps" }),
      aside(),
      html("div"),
      aside(),
      scroller("Standings"),
    ];
    const charts = html(
      "div",
      { class: "pair" },
      titled("Cumulative regret", regret),
      titled("Reward per step", reward),
    );
    fill(
      element,
      card(html("h2", {}, "Where they have been"), maps, story),
      later(card(key, charts, note)),
      later(card(results)),
    );
    return ({ policies, layout, step, runs, notes }, state) => {
      const busiest = Math.max(...policies.flatMap((policy) => policy.shares));
      maps.style.setProperty("--least", layout?.[0] > 1 ? "8.5rem" : "min(22rem, 100%)");
      fill(
        maps,
        policies.map((policy, position) => visitMap(policy, position, layout, busiest)),
      );
      fill(
        story,
        STORIES[nameOf(state.problem)],
        " Colour is the share of steps, on a log scale; an empty cell was never visited.",
      );
      const time = { to: Math.max(step, state.horizon), height: 240 };
      regret.draw(seriesOf(policies, "regret"), { ...time, title: "Cumulative regret", labelled: true });
      reward.draw(seriesOf(policies, "rate"), { ...time, title: "Reward per step" });
      fill(key, legend(policies.map(({ label }, position) => named(label, look(position)))));
      fill(
        note,
        [runsText(runs), "Regret is the best expected total less what was earned.", ...notes].join(" "),
      );
      const rows = policies.map((policy, position) => [
        named(policy.label, look(position)),
        regretText(policy, step),
        number(policy.total.reward),
        percent(policy.shares.at(-1), 1),
      ]);
      fill(results, table(["Agent", "Regret", "Reward", "Steps in the last state"], rows));
    };
  },
};
