// Pulling the arms by hand.

import { legend, look, named, seriesChart, titled } from "../charts.js";
import {
  aside,
  button,
  card,
  checkbox,
  counted,
  field,
  fill,
  fixed,
  html,
  percent,
  say,
  scroller,
  table,
} from "../dom.js";
import { newBandit, numberBox, policiesCard } from "./controls.js";

const YOU = { label: "you", colour: "var(--ink)" };
const EXACT = "Exact: what seeing a pull's result adds to the best possible play of the pulls that are left.";
const describeApproximation = (exactPulls) =>
  `Approximate until ${counted(exactPulls, "pull")} are left, and then exact. Before that there are too many states, so each arm is solved alone and the results are combined.`;
const afresh = () => ({ pulls: "" });

function leverContents(answer, arm, hints) {
  const [wins, losses] = answer.record[arm];
  const pips = answer.history
    .filter((pull) => pull.arm === arm)
    .map((pull) => html("i", { class: pull.reward > 0 && "paid" }));
  const bestLabel = answer.left <= answer.exact_pulls ? "best pull" : "likely best";
  const line = (...words) => html("span", { class: "small" }, words);
  return [
    html("b", {}, `Arm ${arm}`),
    html("span", { class: "quiet" }, wins + losses ? `paid ${wins} of ${wins + losses}` : "untried"),
    html("span", { class: "pips" }, pips),
    answer.means && line("true chance ", html("b", {}, percent(answer.means[arm]))),
    answer.next &&
      hints && [
        line(`${fixed(answer.next.expected[arm], 3)} reward`),
        line(`+ ${fixed(answer.next.information[arm], 3)} information`),
        line(html("b", {}, answer.next.best.includes(arm) ? bestLabel : "\u00a0")),
      ],
  ];
}

function progress({ history, left, you, policies }) {
  const won = history.filter((pull) => pull.reward).length;
  if (!history.length) return `Choose an arm. You have ${counted(left, "pull")}.`;
  const { arm, reward } = history.at(-1);
  if (left) return `Arm ${arm} paid ${reward}. You have won ${won}, with ${counted(left, "pull")} left.`;
  const place = 1 + policies.filter((policy) => policy.total.regret < you.total.regret - 1e-9).length;
  const rank = `${place}${["st", "nd", "rd"][place - 1] ?? "th"} of ${policies.length + 1}`;
  return `You won ${won} of ${history.length} with a regret of ${fixed(you.total.regret, 2)}, and came ${rank}. One game is mostly luck; try another.`;
}

function ledger({ history, exact }) {
  const rows = history.map(({ arm, reward, expected, information, best }, step) => [
    step + 1,
    arm,
    reward,
    fixed(expected[arm], 3),
    fixed(information[arm], 3),
    best.includes(arm) ? "yours" : `arm ${best.join(" or ")}`,
  ]);
  return table(
    ["pull", "arm", "paid", "expected reward", "information", exact ? "best pull" : "likely best"],
    rows,
  );
}

export const game = {
  tab: "Play it yourself",
  title: "Can you beat the policies?",
  lead: "Each arm pays 1 with its own hidden chance. Win as much as you can; the policies then get the same luck.",
  family: "k-armed",
  topic: "game",
  defaults: {
    arms: 3,
    horizon: 25,
    seed: 4,
    pulls: "",
    hints: false,
    policies: ["epsilon-greedy", "ucb1", "thompson", "auto"],
  },
  question: ({ arms, horizon, seed, pulls, policies }) => ({
    arms,
    horizon,
    seed,
    pulls: [...pulls].map(Number),
    policies,
  }),

  transport: (app) => [
    html(
      "div",
      { class: "row" },
      newBandit(app, afresh()),
      button("Restart", () => app.set(afresh())),
    ),
    checkbox("show the value of information", app.state.hints, (hints) => app.set({ hints })),
  ],

  setup: (app) => [
    card(
      html("h2", {}, "Game"),
      Object.entries({ arms: "arms", pulls: "horizon", seed: "seed" }).map(([label, key]) =>
        field(label, numberBox(app, key, afresh)),
      ),
    ),
    policiesCard(app, "Rivals"),
  ],

  stage(app, element) {
    const [regret, worth] = [seriesChart(), seriesChart()];
    const [news, levers] = [
      html("p", { class: "note", "aria-live": "polite" }),
      html("div", { class: "levers" }),
    ];
    const [scores, pulls] = [scroller("Standings"), scroller("Your pulls")];
    const [key, method, badge] = [html("div"), aside(), html("span", { class: "badge" })];
    const outcome = card(
      html("div", { class: "pair" }, titled("Regret on the same rewards", regret), scores),
    );
    const folded = html("details", {}, html("summary", {}, "Pull by pull"), pulls);
    const review = card(titled("The value of information of each pull", worth, badge), key, method, folded);
    const exclusions = html("p", { class: "warning", role: "status" });
    function pull(arm) {
      // While the game is refused, the result of a pull could not be shown.
      if (element.classList.contains("stale") || app.state.pulls.length >= app.state.horizon) return;
      app.set({ pulls: app.state.pulls + arm });
    }
    fill(element, news, exclusions, levers, outcome, review);
    return (answer, state) => {
      const { record, history, you, policies } = answer;
      news.textContent = progress(answer);
      say(
        exclusions,
        answer.excluded.map(({ label, reason }) => `Playing without ${label}: ${reason}.`).join(" "),
      );
      if (levers.children.length !== record.length)
        fill(
          levers,
          record.map((_, arm) => button("", () => pull(arm), { class: "lever" })),
        );
      [...levers.children].forEach((lever, arm) => {
        fill(lever, leverContents(answer, arm, state.hints));
        lever.ariaDisabled = String(!answer.left);
        const best = you
          ? answer.means[arm] === Math.max(...answer.means)
          : state.hints && answer.next.best.includes(arm);
        lever.classList.toggle("best", best);
      });
      const time = { to: state.horizon, axis: "pull", height: 220 };
      outcome.hidden = !you;
      if (you) {
        const rivals = policies.map(({ label, index, regret }) => ({ label, ...look(index), ...regret }));
        regret.draw([{ ...YOU, ...you.regret }, ...rivals], {
          ...time,
          title: "Regret",
          labelled: true,
        });
        const entrants = [[you, YOU], ...policies.map((policy) => [policy, look(policy.index)])];
        const rows = entrants
          .sort(([a], [b]) => a.total.regret - b.total.regret)
          .map(([{ label, total }, style]) => [
            named(label, style),
            fixed(total.regret, 2),
            fixed(total.reward),
          ]);
        fill(scores, table(["Player", "Regret", "Won"], rows));
      }
      review.hidden = !(you || state.hints);
      worth.element.hidden = key.hidden = folded.hidden = !history.length;
      badge.textContent = answer.exact ? "exact" : "approximate";
      method.textContent = answer.exact ? EXACT : describeApproximation(answer.exact_pulls);
      if (review.hidden || !history.length) return;
      const x = history.map((_, step) => step + 1);
      const curves = [
        {
          ...YOU,
          label: "the arm that you pulled",
          x,
          y: history.map(({ arm, information }) => information[arm]),
        },
        {
          ...look(5),
          label: "the most on offer",
          x,
          y: history.map(({ information }) => Math.max(...information)),
        },
      ];
      worth.draw(curves, {
        ...time,
        title: "The value of information",
        height: 180,
        spellY: (value) => fixed(value, 3),
      });
      fill(key, legend(curves.map((each) => named(each.label, each))));
      fill(pulls, ledger(answer));
    };
  },
};
