// One bandit: its verdict, health, traffic and estimates, and what can be done with it.

import { interval, legend, seriesChart, swatch, titled } from "../charts.js";
import {
  aside,
  button,
  card,
  copyable,
  counted,
  decimalsFor,
  fill,
  fixed,
  html,
  number,
  percent,
  say,
  scroller,
  table,
} from "../dom.js";
import { Refusal, addressOf, call, pathOf, send } from "./service.js";
import { OTHERS, armLooks, trafficChart } from "./traffic.js";

const LISTED_ARMS = 100;
const LIMITS =
  "Estimates are corrected for uneven traffic, and their 95% confidence intervals stay valid however often you look.";

function described({ settings }) {
  const { policy, reward_window: window, floor, contextual, default_reward: silence } = settings;
  const outcomes =
    window == null
      ? "every outcome is reported"
      : `silence for ${window.toLocaleString("en")} s counts as ${silence ?? 0}`;
  return [`policy ${policy}`, contextual && "contextual", outcomes, `floor ${+(100 * floor).toPrecision(3)}%`]
    .filter(Boolean)
    .join(" · ");
}

function counts({ decisions, rewards, pending, late }) {
  const figures = {
    Decisions: decisions,
    Rewards: rewards,
    "Awaiting an outcome": pending,
    "Late rewards": late,
  };
  return Object.entries(figures).map(([name, count]) =>
    html("div", { class: "card" }, html("dt", { class: "quiet small" }, name), html("dd", {}, fixed(count))),
  );
}

function armsTable({ arms, winner, control }, looks) {
  const shown =
    arms.length > LISTED_ARMS
      ? arms.toSorted((a, b) => b.decisions - a.decisions).slice(0, LISTED_ARMS)
      : arms;
  const ends = shown
    .flatMap(({ low, estimate, high }) => [low, estimate, high])
    .filter((value) => value != null);
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const decimals = ends.length ? decimalsFor(most - least || most) : 0;
  const spelled = (value, signed) => (signed && value > 0 ? "+" : "") + fixed(value, decimals);
  const within = (value, low, high, signed) => [
    spelled(value, signed),
    value != null &&
      aside(
        low == null || high == null ? "no interval yet" : `${spelled(low, signed)} to ${spelled(high, signed)}`,
      ),
  ];
  const rows = shown.map((each) => {
    const style = looks.get(each.arm) ?? OTHERS;
    const marks = {
      winner: each.arm === winner,
      "ruled out": each.ruled_out,
      retired: !each.active,
      control: each.arm === control,
    };
    const badges = Object.keys(marks)
      .filter((mark) => marks[mark])
      .map((mark) => html("span", { class: mark === "winner" ? "badge good" : "badge" }, mark));
    return [
      [swatch(String(each.arm), style), html("div", { class: "row" }, badges)],
      each.estimate != null && interval(each.estimate, each.low, each.high, least, most, style.colour),
      each.estimate == null && each.mean != null
        ? [number(each.mean), aside("sample mean")]
        : within(each.estimate, each.low, each.high),
      within(each.lift, each.lift_low, each.lift_high, true),
      [fixed(each.decisions), aside(percent(each.share, 1))],
      percent(each.probability, 1),
    ];
  });
  return table(
    [
      "Arm",
      html("span", { class: "unseen" }, "Interval"),
      "Estimate",
      "Lift over control",
      "Decisions",
      "Chance now",
    ],
    rows,
  );
}

/** The lines name the token's variable, so that the secret itself is never shown or copied. */
function curlLines(name, guarded) {
  const start = `curl ${guarded ? '-H "Authorization: Bearer $REGRETLESS_DECIDE_TOKEN" ' : ""}-H 'Content-Type: application/json' -d`;
  const address = addressOf(pathOf(name));
  return [
    copyable("Ask for a decision", `${start} '{}' '${address}/decisions'`),
    copyable("Report its reward", `${start} '{"id": "ID", "reward": 1}' '${address}/rewards'`),
  ];
}

async function download(name, guarded) {
  const path = `${pathOf(name)}/log`;
  // A plain link streams to the disk, but cannot carry a token.
  const href = guarded ? URL.createObjectURL(await (await send("GET", path)).blob()) : addressOf(path);
  html("a", { href, download: `${name}.jsonl` }).click();
  if (guarded) setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Build the view in `element`. `changed` is called once the user has changed the bandit. */
export function banditView(element, name, guarded, changed) {
  let paused, drawn;
  const failure = html("p", { class: "warning", role: "alert", hidden: true });
  const attempt = (action) => async () => {
    try {
      await action();
      say(failure, "");
    } catch (error) {
      say(failure, error instanceof Refusal ? error.message : "That did not finish; try again.");
    }
  };
  const pause = button(
    "Pause",
    attempt(() => call("POST", `${pathOf(name)}/${paused ? "resume" : "pause"}`).then(changed)),
  );
  const actions = html(
    "div",
    { class: "row" },
    pause,
    button(
      "Export the log",
      attempt(() => download(name, guarded)),
    ),
  );
  const [state, settings] = [html("span", { class: "badge" }), html("p", { class: "quiet" })];
  const heading = html("div", {}, html("div", { class: "row" }, html("h1", {}, name), state), settings);
  const [verdict, advice] = [html("b"), html("p", { class: "small" })];
  const [warnings, figures] = [html("div", { class: "stack" }), html("dl", { class: "counts" })];
  const [chart, key, arms, note] = [seriesChart(), html("div"), scroller("Arms"), aside()];
  fill(
    element,
    html("div", { class: "row apart" }, heading, actions),
    failure,
    html("div", { class: "note verdict" }, verdict, advice),
    warnings,
    figures,
    card(titled("Traffic shares over time", chart), key),
    card(html("h2", {}, "Estimates"), arms, note),
    card(curlLines(name, guarded)),
  );
  element.hidden = true;

  function draw(status, traffic) {
    const digest = JSON.stringify([status, traffic]);
    if (digest === drawn) return;
    [drawn, paused, element.hidden] = [digest, status.paused, false];
    say(pause, paused ? "Resume" : "Pause");
    say(state, paused ? "paused" : "running");
    state.className = paused ? "badge bad" : "badge good";
    say(settings, described(status));
    say(verdict, status.verdict);
    say(advice, status.advice);
    warnings.hidden = !status.warnings.length;
    fill(
      warnings,
      status.warnings.map((warning) => html("p", { class: "warning" }, warning)),
    );
    fill(figures, counts(status));
    const looks = armLooks(status.arms);
    chart.element.hidden = !traffic.times.length;
    if (traffic.times.length) {
      const [series, options] = trafficChart(traffic, looks);
      chart.draw(series, options);
      fill(key, legend(series.map((each) => swatch(each.label, each))));
    } else {
      fill(key, aside("No decisions yet. The lines below ask for one, and report its reward."));
    }
    fill(arms, armsTable(status, looks));
    fill(
      note,
      LIMITS,
      status.arms.length > LISTED_ARMS &&
        ` These are the busiest ${LISTED_ARMS} of ${counted(status.arms.length, "arm")}.`,
    );
  }
  return { name, draw };
}
