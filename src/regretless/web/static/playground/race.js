// Policies side by side on a k-armed bandit, and the parts that the other comparisons share.

import { QUIET, legend, look, named, seriesChart, titled } from "../charts.js";
import {
  aside,
  button,
  card,
  checkbox,
  counted,
  decimalsFor,
  field,
  fill,
  fixed,
  html,
  percent,
  scroller,
  table,
} from "../dom.js";
import {
  horizonField,
  newBandit,
  numberBox,
  policiesCard,
  presets,
  problemCard,
  seedField,
  transport,
} from "./controls.js";

const LAI_ROBBINS =
  "Lai–Robbins is the best long-run rate of a policy that always learns; a good one can stay under it for long.";
const NO_BOUND = "The Lai–Robbins curve needs the same fixed arms in every run.";
const PRESETS = { "Fixed arms": { problem: "bernoulli" }, "Drifting arms": { problem: "random-walk" } };

export const seriesOf = (policies, measure) =>
  policies.map((policy, position) => ({ label: policy.label, ...look(position), ...policy[measure] }));

export const stride = ({ step, horizon }) =>
  Math.ceil(Math.min(step / 25, Math.max(horizon / 100, step / 200)));

/** A total regret, with its standard error if there are several runs; or how far they have got. */
export function regretText({ total: { regret, regret_se: error }, step }, goal) {
  if (step < goal) return html("span", { class: "quiet" }, `at step ${fixed(step)}…`);
  const decimals = Math.min(2, decimalsFor(regret));
  return [
    fixed(regret, decimals),
    error != null && html("span", { class: "quiet" }, ` ± ${fixed(error, decimals)}`),
  ];
}

export const shareText = (share) => (share && share < 0.005 ? "<1%" : percent(share));

/** A cell coloured by a strength from 0 to 1, faintly enough for its text to be read. */
export const heatCell = (strength, colour, words, more = {}) =>
  html(
    "span",
    {
      class: "cell",
      style: { "--colour": colour, "--strength": `${(words ? 48 : 100) * strength}%` },
      ...more,
    },
    words,
  );

/** On a phone, let the policies' controls come before this card, next to the charts that they change. */
export const later = (element) => html("div", { class: "later" }, element);

export function runsField(app) {
  const choice = (words, runs) => button(words, () => app.set({ runs }), { class: "chip" });
  const many = app.view.defaults.runs;
  return [
    field("runs", numberBox(app, "runs")),
    html("div", { class: "row" }, choice("One run", 1), choice(`Mean of ${many}`, many)),
  ];
}

export const runsText = (runs) =>
  runs === 1 ? "One run." : `The mean of ${counted(runs, "run")}, with 95% bands; ± is one standard error.`;

function standings(app, answer) {
  const { policies, means, ranked } = answer;
  const order = [...policies[0].shares.keys()].sort((a, b) => (means ? means[b] - means[a] : 0));
  const heat = (cells) => html("div", { class: "heat arms" }, cells);
  const mean = (arm) =>
    html("b", {}, fixed(means[arm], Math.max(0, decimalsFor(Math.max(...means.map(Math.abs))) - 1)));
  const armHeading = (arm) => html("span", {}, ranked ? `#${arm + 1}` : `arm ${arm}`, means && mean(arm));
  const rows = policies.map((policy, position) => {
    const { label, total, shares } = policy;
    function peek() {
      const { problem, seed, step, horizon, same } = app.state;
      app.visit("inside", { problem, seed, step, horizon, same, policies: [label] });
    }
    return [
      named(label, look(position)),
      button("Inside", peek, { class: "plain", "aria-label": `Look inside ${label}` }),
      regretText(policy, answer.step),
      percent(total.optimal_share),
      heat(
        order.map((arm) => heatCell(Math.sqrt(shares[arm]), look(position).colour, shareText(shares[arm]))),
      ),
    ];
  });
  const insideHeading = html("span", { class: "unseen" }, "Look inside");
  return table(["Policy", insideHeading, "Regret", "Optimal", heat(order.map(armHeading))], rows);
}

/** Replace only the cells that differ. A button that is replaced loses its focus, and any click in progress. */
function updateTable(container, newTable) {
  const oldTable = container.firstChild;
  if (!oldTable) return fill(container, newTable);
  const [oldRows, newRows] = [[...oldTable.rows], [...newTable.rows]];
  for (const row of oldRows.slice(newRows.length)) row.remove();
  newRows.forEach((row, rowIndex) => {
    if (!oldRows[rowIndex]) return oldTable.tBodies[0].append(row);
    [...row.cells].forEach((cell, columnIndex) => {
      const oldCell = oldRows[rowIndex].cells[columnIndex];
      if (!oldCell.isEqualNode(cell)) oldCell.replaceWith(cell);
    });
  });
}

function pullsNote({ means, ranked, stationary }) {
  if (means)
    return "The cells are each arm's share of the pulls, under its true mean. Regret is the sum of gap × pulls.";
  const order = stationary ? "best first" : "ranked as they began";
  return `The cells are each arm's share of the pulls${ranked ? `, ${order}` : ""}.`;
}

export const race = {
  tab: "Race",
  title: "Who loses least while learning?",
  lead: "Regret is the reward given up by not always pulling the best arm. A curve that flattens has stopped paying to learn.",
  family: "k-armed",
  topic: "race",
  defaults: {
    problem: "bernoulli",
    policies: ["epsilon-greedy", "ucb1", "thompson"],
    step: 1000,
    horizon: 1000,
    runs: 100,
    seed: 1,
    same: true,
    logarithmic: false,
  },
  question: (state) => ({ ...state, family: race.family }),
  stride,
  pause: 40,
  transport: (app) => transport(app, [5000], presets(app, PRESETS), newBandit(app)),

  setup: (app) => [
    policiesCard(app),
    problemCard(
      app,
      runsField(app),
      horizonField(app),
      seedField(app),
      checkbox("all runs meet the same arms", app.state.same, (same) => app.set({ same })),
    ),
  ],

  stage(app, element) {
    const [regret, optimal] = [seriesChart(), seriesChart()];
    const [key, note, results] = [html("div"), aside(), scroller("Standings")];
    const pulls = aside();
    const log = checkbox("log time", app.state.logarithmic, (logarithmic) => app.set({ logarithmic }));
    const charts = html(
      "div",
      { class: "pair" },
      titled("Cumulative regret", regret, log),
      titled("Percent optimal", optimal),
    );
    results.classList.add("standings");
    const chartCard = card(key, charts, note);
    chartCard.classList.add("race-charts");
    fill(element, chartCard, later(card(results, pulls)));
    return (answer, state) => {
      const time = { to: Math.max(answer.step, state.horizon), log: state.logarithmic };
      const bounds = answer.bounds.map((bound) => ({
        ...bound,
        ...QUIET,
        label: bound.name,
        reference: true,
      }));
      const curves = [...seriesOf(answer.policies, "regret"), ...bounds];
      regret.draw(curves, { ...time, title: "Cumulative regret", labelled: true });
      optimal.draw(seriesOf(answer.policies, "rate"), {
        ...time,
        title: "Percent optimal",
        top: 1,
        spellY: percent,
        tickY: percent,
      });
      fill(key, legend(curves.map((each) => named(each.label, each))));
      fill(note, runsText(answer.runs), " ", bounds.length ? LAI_ROBBINS : !answer.means && NO_BOUND);
      updateTable(results, standings(app, answer));
      fill(pulls, pullsNote(answer));
    };
  },
};
