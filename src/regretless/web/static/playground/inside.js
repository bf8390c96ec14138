// One policy's beliefs about each arm, just before a choice, and the reason for that choice.

import { between, canvas, gridLines, legend, linear, look, named, text, titled } from "../charts.js";
import { aside, card, fill, fixed, html, number, percent, scroller, svg, table } from "../dom.js";
import { horizonField, newBandit, policyCard, problemCard, seedField, transport } from "./controls.js";
import { later } from "./race.js";

const [BELIEF, SCORE, PAID] = [look(0), look(1), look(2)];
const INK = { colour: "var(--ink)" };
const LEFT = 48;
const RECENT = 60;

const coloured = ({ colour }, ...marks) => svg("g", { style: { color: colour } }, marks);
const truthMark = (x, y, reach) =>
  svg("path", { d: `M${x - reach} ${y}H${x + reach}`, class: "line thin", "stroke-dasharray": "4 2" });
const estimateMark = (x, y) => svg("circle", { cx: x, cy: y, r: 5, class: "area" });
const drawMark = (x, y) => svg("path", { d: `M${x} ${y - 7}l7 7l-7 7l-7 -7Z`, class: "area" });
const boundMark = (x, y, from) => svg("path", { d: `M${x} ${from}V${y}m-6 0h12`, class: "line" });
const pullMark = (cx, cy, r, paid) =>
  coloured(
    paid ? PAID : { colour: "var(--quiet)" },
    svg("circle", { cx, cy, r, class: paid ? "solid" : "line thin" }),
  );
const hasBonus = ({ kind }) => kind && kind !== "estimate";

function violin({ x: means, y: densities }, centre, reach, y) {
  const side = (sign) => densities.map((density) => centre + sign * reach * density);
  const heights = means.map((mean) => y(Math.max(y.low, Math.min(mean, y.high))));
  // The outline is that of a band, turned on its side.
  return svg("path", {
    d: between(heights, side(-1), side(1)),
    transform: "matrix(0 1 1 0 0 0)",
    class: "solid",
    opacity: 0.28,
  });
}

function paintArms(answer, width, height) {
  const { means, estimates, scores, posteriors, pulls, probabilities, kind } = answer;
  const known = [...means, ...estimates, ...(scores ?? []), ...(answer.bounded ? [0, 1] : [])].filter(
    (value) => value != null,
  );
  const bulk = posteriors.flatMap((posterior) => (posterior ? [posterior.x[8], posterior.x.at(-9)] : []));
  const bottom = height - 58;
  const y = linear(Math.min(...known, ...bulk), Math.max(...known, ...bulk), bottom, 22, 5, true);
  const column = (width - LEFT) / means.length;
  const centre = (arm) => LEFT + (arm + 0.5) * column;
  const reach = Math.min(0.4 * column, 34);
  function score(arm) {
    if (scores[arm] == null) return text(centre(arm), 16, "∞", "middle", true);
    const from = y(estimates[arm] ?? scores[arm]);
    return coloured(
      SCORE,
      kind === "draw" ? drawMark(centre(arm), y(scores[arm])) : boundMark(centre(arm), y(scores[arm]), from),
    );
  }
  const rows = {
    arm: (arm) => arm,
    pulls: (arm) => fixed(pulls[arm]),
    chance: (arm) => percent(probabilities[arm]),
  };
  return [
    svg("rect", {
      x: LEFT + answer.arm * column + 1,
      y: 1,
      width: column - 2,
      height: height - 2,
      rx: 6,
      class: "chosen",
    }),
    gridLines(y, LEFT, width),
    Object.keys(rows).map((name, row) => text(LEFT - 6, bottom + 18 + 16 * row, name, "end")),
    means.map((mean, arm) => [
      posteriors[arm] && coloured(BELIEF, violin(posteriors[arm], centre(arm), reach, y)),
      coloured(INK, truthMark(centre(arm), y(mean), reach)),
      estimates[arm] != null && coloured(BELIEF, estimateMark(centre(arm), y(estimates[arm]))),
      hasBonus(answer) && score(arm),
      (column > 22 || arm === answer.arm) &&
        Object.values(rows).map((spell, row) =>
          text(centre(arm), bottom + 18 + 16 * row, spell(arm), "middle", arm === answer.arm),
        ),
    ]),
  ];
}

function paintRecent({ means, recent, bounded, step }, width, gap) {
  const count = Math.min(RECENT, Math.floor((width - LEFT) / 9));
  const first = Math.max(1, step - count + 1);
  const x = (at) => LEFT + ((at - first + 0.5) * (width - LEFT)) / count;
  const y = (arm) => (arm + 0.5) * gap;
  const shown = recent.filter((pull) => pull.step >= first);
  return [
    means.map((_, arm) => [
      svg("path", { d: `M${LEFT} ${y(arm)}H${width}`, class: "grid" }),
      (gap > 10 || arm % 5 === 0) && text(LEFT - 6, y(arm) + 4, `arm ${arm}`, "end"),
    ]),
    shown.map((pull) => pullMark(x(pull.step), y(pull.arm), 3.6, !bounded || pull.reward > 0)),
    text(LEFT, y(means.length) + 8, `step ${fixed(first)}`, "start"),
    text(width, y(means.length) + 8, fixed(first + count - 1), "end"),
  ];
}

function key(answer) {
  return legend([
    named("true mean (hidden)", INK, truthMark(10, 7, 10)),
    named("estimate", BELIEF, estimateMark(10, 7)),
    answer.posteriors.some(Boolean) &&
      named(
        "posterior",
        BELIEF,
        svg("ellipse", { cx: 10, cy: 7, rx: 5, ry: 7, class: "solid", opacity: 0.3 }),
      ),
    hasBonus(answer) &&
      named(answer.kind, SCORE, answer.kind === "draw" ? drawMark(10, 7) : boundMark(10, 2, 14)),
  ]);
}

const formatCount = (count) => fixed(count, Number.isInteger(count) ? 0 : 2);

/** The values of t and n in the policy's formula. Neither need equal the step or the pulls. */
function describeFormulaInputs({ time, counts, arm }) {
  if (time == null || !counts[arm]) return null;
  return ` Its formula used t = ${formatCount(time)}, and n = ${formatCount(counts[arm])} for this arm.`;
}

function figures(answer) {
  const { means, pulls, counts, estimates, scores, probabilities, kind, time, decimals } = answer;
  const score = (arm) => (hasBonus(answer) ? [scores[arm] == null ? "∞" : fixed(scores[arm], decimals)] : []);
  const discounted = time != null && counts.some((count, arm) => count !== pulls[arm]);
  const rows = means.map((mean, arm) => [
    arm,
    fixed(mean, decimals),
    fixed(pulls[arm]),
    ...(discounted ? [formatCount(counts[arm])] : []),
    fixed(estimates[arm], decimals),
    ...score(arm),
    percent(probabilities[arm], 1),
  ]);
  const [countHeading, scoreHeading] = [discounted ? ["n"] : [], hasBonus(answer) ? [kind] : []];
  return table(["arm", "true mean", "pulls", ...countHeading, "estimate", ...scoreHeading, "chance"], rows);
}

export const inside = {
  tab: "Inside a policy",
  title: "Why did it pull that arm?",
  lead: "One run, a choice at a time: what the policy believes about each arm, and what it does about it.",
  family: "k-armed",
  topic: "inside",
  single: true,
  defaults: { problem: "bernoulli", policies: ["thompson"], step: 30, horizon: 1000, seed: 1, same: true },
  question: (state) => ({ ...state, family: inside.family }),
  stride: () => 1,
  pause: 450,
  transport: (app) => transport(app, [-1, 100, 5000], newBandit(app)),
  setup: (app) => [policyCard(app), problemCard(app, horizonField(app), seedField(app))],

  stage(app, element) {
    const [arms, recent] = [canvas(), canvas()];
    const [why, marks, numbers, note] = [
      html("p", { class: "note why" }),
      html("div"),
      scroller("The arms"),
      aside(),
    ];
    const folded = html("details", {}, html("summary", {}, "As a table"), numbers);
    fill(
      element,
      why,
      card(titled("Just before the choice", arms), marks, folded),
      later(card(titled("The latest pulls", recent), note)),
    );
    return (answer) => {
      const { label, step, arm, reward, bounded, means } = answer;
      why.ariaLive = app.playing ? "off" : "polite";
      const heading = `Step ${fixed(step)}: ${label} pulled arm ${arm}, which paid ${bounded ? reward : number(reward)}.`;
      fill(why, html("b", {}, heading), html("br"), answer.why, describeFormulaInputs(answer));
      arms.show("Each arm's true mean, estimate and score; the table below has the figures", 350, (width) =>
        paintArms(answer, width, 350),
      );
      const gap = Math.max(6, Math.min(13, 240 / means.length));
      recent.show("The arm pulled at each of the latest steps", gap * means.length + 20, (width) =>
        paintRecent(answer, width, gap),
      );
      fill(marks, key(answer));
      fill(numbers, figures(answer));
      fill(
        note,
        bounded && "A filled circle paid 1, and an empty one 0. ",
        `Regret so far: ${number(answer.regret)}.`,
      );
    };
  },
};
