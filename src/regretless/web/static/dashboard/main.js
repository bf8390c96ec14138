// The dashboard: the list of bandits, signing in, creating one, and keeping the page current.

import { aside, button, byId, card, counted, fill, html, say, themeButton } from "../dom.js";
import { banditView } from "./bandit.js";
import { Refusal, call, needsToken, pathOf } from "./service.js";

const REFRESH = 2000; // Milliseconds.
let view,
  timer,
  guarded,
  listed,
  round = 0;

const signOut = button("Sign out", () => askForToken(""), { hidden: true });
const wanted = () => new URLSearchParams(location.hash.slice(1)).get("bandit");

function askForToken(why) {
  delete sessionStorage.token;
  [view, listed] = [];
  round += 1;
  clearTimeout(timer);
  for (const id of ["bandits", "bandit"]) fill(byId(id));
  byId("creating").close();
  byId("frame").hidden = signOut.hidden = true;
  byId("sign-in").hidden = false;
  say(byId("denied"), why);
  byId("sign-in").elements.token.focus();
}

function link({ name, paused, warnings, decisions }, current) {
  const badges = [
    paused && html("span", { class: "badge" }, "paused"),
    warnings.length > 0 && html("span", { class: "badge bad" }, "warning"),
  ];
  const attributes = {
    id: `to-${name}`,
    href: `#${new URLSearchParams({ bandit: name })}`,
    "aria-current": name === current && "page",
  };
  return html(
    "a",
    attributes,
    html("div", { class: "row" }, html("b", {}, name), badges),
    aside(counted(decisions, "decision")),
  );
}

function showList(bandits, current) {
  const digest = JSON.stringify([bandits, current]);
  if (digest === listed) return;
  listed = digest;
  const focused = document.activeElement.id;
  fill(
    byId("bandits"),
    bandits.map((bandit) => link(bandit, current)),
  );
  byId(focused)?.focus({ preventScroll: true });
}

function showNone(name) {
  [view, byId("bandit").hidden] = [undefined, false];
  const heading = name ? `There is no bandit named ${name}` : "No bandits yet";
  fill(
    byId("bandit"),
    card(html("h1", {}, heading), html("p", {}, "Press New bandit to create one, or send a PUT to the API.")),
  );
}

async function refresh() {
  const own = ++round; // A later round makes this one's answers stale.
  clearTimeout(timer);
  try {
    guarded ??= await needsToken();
    if (guarded && !sessionStorage.token) return askForToken("");
    const { bandits, broken } = await call("GET", "v1/bandits");
    if (own !== round) return;
    const name = wanted() ?? view?.name ?? bandits[0]?.name;
    [byId("sign-in").hidden, byId("frame").hidden, signOut.hidden] = [true, false, !guarded];
    showList(bandits, name);
    if (bandits.some((bandit) => bandit.name === name)) {
      if (view?.name !== name) view = banditView(byId("bandit"), name, guarded, refresh);
      const [status, traffic] = await Promise.all(
        ["", "/traffic"].map((part) => call("GET", pathOf(name) + part)),
      );
      if (own !== round) return;
      view.draw(status, traffic);
    } else {
      showNone(name);
    }
    const causes = Object.entries(broken).map(([each, why]) => `Bandit ${each} cannot be served: ${why}.`);
    say(byId("trouble"), causes.join(" "));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (own !== round) return;
    if (error.status === 401) return askForToken("That is not the admin token.");
    if (error.status === 403 && guarded) return askForToken(error.message);
    byId("frame").hidden = false;
    say(byId("trouble"), error.message);
  }
  timer = setTimeout(() => document.hidden || refresh(), REFRESH);
}

async function create(event) {
  event.preventDefault();
  const form = Object.fromEntries(new FormData(event.target));
  const settings = {
    arms: form.arms
      .split("\n")
      .map((arm) => arm.trim())
      .filter(Boolean),
    reward_window: form.outcomes === "window" ? Number(form.seconds) : null,
    policy: form.policy,
    rewards: form.rewards,
    floor: Number(form.floor),
    contextual: "contextual" in form,
    warm_start: form.warm_start.trim() || null,
  };
  event.submitter.disabled = true; // A warm start may take a while.
  try {
    // Without the header, a PUT would change a bandit of that name, and retire its arms.
    await call("PUT", pathOf(form.name), settings, { "If-None-Match": "*" });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return say(byId("rejected"), error.message);
  } finally {
    event.submitter.disabled = false;
  }
  byId("creating").close();
  event.target.reset();
  location.hash = new URLSearchParams({ bandit: form.name });
}

function offerWindow() {
  const { outcomes, seconds } = byId("create").elements;
  byId("window").hidden = seconds.disabled = outcomes.value !== "window";
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = event.target.elements.token.value.trim();
  event.target.reset();
  if (!/^[!-~]+$/.test(token)) return askForToken("That is not the admin token."); // No header could carry it.
  sessionStorage.token = token;
  refresh();
});
byId("new").addEventListener("click", () => {
  say(byId("rejected"), "");
  offerWindow();
  byId("creating").showModal();
});
byId("cancel").addEventListener("click", () => byId("creating").close());
byId("create").addEventListener("change", offerWindow);
byId("create").addEventListener("submit", create);
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
fill(byId("tools"), signOut, themeButton());
refresh();
