// Each arm's share of the traffic over time.

import { look } from "../charts.js";
import { percent } from "../dom.js";

const COLOURED = 6; // The other arms are pooled, so that no two share a colour.
const COLUMNS = 48;
const GAPS = [
  1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 10800, 21600, 43200, 86400, 172800, 604800, 2592000,
];
export const OTHERS = { colour: "var(--edge)" };

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** The look of each of the busiest arms, by label. They keep the bandit's order. */
export function armLooks(arms) {
  const busiest = arms.toSorted((a, b) => b.decisions - a.decisions).slice(0, COLOURED);
  return new Map(
    arms.filter((arm) => busiest.includes(arm)).map(({ arm }, position) => [arm, look(position)]),
  );
}

/** The series and the options for a stacked chart. */
export function trafficChart({ seconds, times, totals, arms, counts }, looks) {
  const length = seconds * Math.ceil((times.at(-1) - times[0] + seconds) / seconds / COLUMNS);
  const columns = Map.groupBy(
    times.keys(),
    (period) => times[0] + length * Math.floor((times[period] - times[0]) / length),
  );
  const x = [...columns.keys()];
  const until = x.map((start) => start + length);
  const shares = (values) =>
    [...columns.values()].map(
      (periods) =>
        sum(periods.map((period) => values[period])) / sum(periods.map((period) => totals[period])),
    );
  const series = arms.flatMap((arm, row) =>
    looks.has(arm) ? [{ label: String(arm), ...looks.get(arm), x, until, y: shares(counts[row]) }] : [],
  );
  const rest = x.map((_, column) => 1 - sum(series.map((each) => each.y[column])));
  if (rest.some((share) => share > 1e-9)) series.push({ label: "other arms", ...OTHERS, x, until, y: rest });

  const [from, to] = [x[0], until.at(-1)];
  const zone = 60 * new Date(1000 * from).getTimezoneOffset();
  let gap;
  function ticks(count) {
    const rough = (to - from) / count;
    gap = GAPS.find((each) => each >= rough) ?? 86400 * Math.ceil(rough / 86400);
    const first = Math.ceil((from - zone) / gap) * gap + zone;
    return Array.from({ length: Math.floor((to - first) / gap) + 1 }, (_, tick) => first + tick * gap);
  }
  function tickX(time) {
    const day = to - from > 86400 ? { month: "short", day: "numeric" } : {};
    const clock =
      gap < 86400
        ? { hour: "2-digit", minute: "2-digit", second: gap < 60 ? "2-digit" : undefined, hourCycle: "h23" }
        : {};
    return new Date(1000 * time).toLocaleString("en", { ...day, ...clock });
  }
  const spellX = (time) => new Date(1000 * time).toLocaleString();
  const options = {
    title: "Traffic shares over time",
    axis: "local time",
    height: 240,
    stacked: true,
    top: 1,
  };
  return [
    series,
    { ...options, from, to, ticks, tickX, spellX, tickY: percent, spellY: (share) => percent(share, 1) },
  ];
}
