// The playground: holds a view's state, asks the engine about it, and has the view draw the answer.

import { aside, button, byId, copyable, counted, fill, html, say, themeButton } from "../dom.js";
import { addressOf, readState, viewInAddress, writeAddress } from "./address.js";
import { principlesMap } from "./controls.js";
import { ask } from "./engine.js";
import { game } from "./game.js";
import { inside } from "./inside.js";
import { mdp } from "./mdp.js";
import { race } from "./race.js";

const VIEWS = { race, inside, game, mdp };
const left = {}; // Each view's state when it was last seen.
let draw,
  code,
  codeAddress, // The address of the state that `code` reproduces.
  timer,
  asking = false,
  wanted = false;

const app = {
  playing: false,

  /** Change the state, and bring the page up to date. */
  set(changes) {
    Object.assign(app.state, changes);
    for (const box of document.querySelectorAll("[data-state]")) {
      if (box.dataset.state in changes) box.value = changes[box.dataset.state];
    }
    writeAddress(address);
    return refresh();
  },

  /** The same, for a change that calls for other controls. The focus then goes to the element `id`. */
  reshape(changes, id) {
    app.set(changes);
    buildControls();
    byId(id)?.focus({ preventScroll: true });
  },

  move(steps) {
    app.set({ step: Math.max(1, Math.min((Number(app.state.step) || 0) + steps, app.catalog.limits.steps)) });
  },

  play(playing) {
    app.playing = playing;
    clearTimeout(timer);
    if (byId("play")) byId("play").textContent = playing ? "Pause" : "Play";
    if (playing) app.move(app.view.stride(app.state));
  },

  /** Go to another view, as a new entry in the browser's history. */
  visit(name, changes = {}) {
    history.replaceState(null, "", address());
    history.pushState(null, "", addressOf(name, { ...(left[name] ?? VIEWS[name].defaults), ...changes }));
    open();
    scrollTo(0, 0);
  },
};

const address = () => addressOf(app.name, app.state);

/** One question is out at a time. Changes made meanwhile are asked about together, when it returns. */
async function refresh() {
  wanted = true;
  if (asking) return;
  asking = true;
  byId("stage").ariaBusy = "true";
  const began = performance.now();
  try {
    while (wanted) {
      wanted = false;
      const [{ view }, state, drawing] = [app, { ...app.state }, draw];
      const answer = await ask(view.topic, view.question(state));
      if (drawing === draw) show(answer, state);
      wanted ||= answer.unfinished;
    }
  } finally {
    asking = false;
    byId("stage").ariaBusy = "false";
  }
  if (!app.playing) return;
  clearTimeout(timer);
  const more = () => app.play(app.state.step < app.catalog.limits.steps);
  timer = setTimeout(more, app.view.pause - (performance.now() - began));
}

/** A button that cuts the work down to a share of it: first the runs, and then the steps. */
function smallerOffer({ runs = 1, step }, share) {
  const fewer = Math.max(1, Math.floor(runs * share));
  const shorter = Math.ceil(step * Math.min(1, runs * share));
  const changes = "runs" in app.state ? { runs: fewer, step: shorter } : { step: shorter };
  return button(`Try ${counted(fewer, "run")} of ${counted(shorter, "step")}`, () => app.set(changes));
}

function show(answer, state) {
  say(byId("refusal"), answer.refusal ?? "");
  byId("stage").classList.toggle("stale", Boolean(answer.refusal));
  [code, codeAddress] = [answer.code, addressOf(app.name, state)];
  if (byId("share").open) updateSharedCode();
  if (answer.share && state.step) byId("refusal").append(" ", smallerOffer(state, answer.share));
  if (answer.refusal) {
    byId("refusal").scrollIntoView({ block: "nearest" });
    return app.play(false);
  }
  byId("stage").hidden = false;
  draw(answer, state);
}

function buildControls() {
  fill(byId("setup"), app.view.setup(app));
  principlesMap(app, byId("map"));
}

function open() {
  byId("share").close();
  app.play(false);
  app.name = Object.hasOwn(VIEWS, viewInAddress()) ? viewInAddress() : "race";
  app.view = VIEWS[app.name];
  app.family = app.catalog.families[app.view.family];
  app.state = left[app.name] = readState(app.view.defaults);
  for (const link of byId("views").children)
    link.ariaCurrent = link.dataset.view === app.name ? "page" : null;
  document.title = `${app.view.tab} · regretless`;
  say(byId("title"), app.view.title);
  say(byId("lead"), app.view.lead);
  say(byId("refusal"), "");
  fill(byId("transport"), app.view.transport(app));
  byId("stage").hidden = true;
  draw = app.view.stage(app, byId("stage"));
  buildControls();
  refresh();
}

/** Show the command and the Python in the Share dialog once they belong to the state in its link. */
function updateSharedCode() {
  const section = byId("shared-code");
  if (section.ariaBusy === "false") return;
  const pending = codeAddress !== address();
  section.ariaBusy = String(pending);
  if (pending) return fill(section, aside("Waiting for this experiment's command and Python…"));
  fill(
    section,
    code && [copyable("Command", code.command), copyable("Python", code.python)],
    code?.note && aside(code.note),
  );
}

function share() {
  app.play(false);
  const dialog = byId("share");
  const heading = html(
    "div",
    { class: "row apart" },
    html("h2", {}, "The same experiment"),
    button("Close", () => dialog.close()),
  );
  const section = html("div", { class: "stack", id: "shared-code" });
  fill(dialog, html("div", { class: "stack" }, heading, copyable("Link", address()), section));
  updateSharedCode();
  dialog.showModal();
}

function tab([name, view]) {
  function follow(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    app.visit(name);
  }
  return html("a", { href: `#view=${name}`, "data-view": name, onclick: follow }, view.tab);
}

fill(byId("tools"), themeButton());
app.catalog = await ask("catalog", {});
if (app.catalog.refusal) {
  say(byId("refusal"), app.catalog.refusal);
} else {
  fill(byId("views"), Object.entries(VIEWS).map(tab));
  byId("tools").prepend(button("Share or get code", share));
  addEventListener("popstate", open);
  open();
}
