"""The latency of the playground's controls, from the DOM event to the painted result.

Run `python -m benchmarks.playground` on an idle machine, with Chromium on PATH. Every repeat changes the state
of the page, so no response comes from a cache.
"""

import statistics
import sys
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.browser import CHROMIUM, launch_chromium, run_playground, wait_until_rendered
from benchmarks.markdown import print_header, print_row

REPEATS = 9
VIEWPORT = {"width": 1440, "height": 900}

# Clicks `control`, or sets it to `value`, and returns the milliseconds until the paint that follows CONDITION.
_SCRIPT_TEMPLATE = """async (control, value) => {
  const stage = document.getElementById("stage");
  const rendered = new Promise((resolve) => new MutationObserver((changes, observer) => {
    if (CONDITION) resolve(observer.disconnect());
  }).observe(stage, { attributeFilter: ["aria-busy"], childList: true, subtree: true }));
  const start = performance.now();
  if (value === null) control.click();
  else {
    control.value = value;
    control.dispatchEvent(new Event(control.type === "range" ? "input" : "change"));
  }
  await rendered;
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const errorMessage = document.getElementById("refusal");
  if (!errorMessage.hidden) throw new Error(errorMessage.textContent);
  return performance.now() - start;
}"""
TIME_TO_RESULT = _SCRIPT_TEMPLATE.replace("CONDITION", 'stage.ariaBusy === "false"')
TIME_TO_FIRST_PAINT = _SCRIPT_TEMPLATE.replace(
    "CONDITION", 'changes.some((change) => change.type === "childList")'
)


class Control(NamedTuple):
    """One interaction with the page."""

    view: str
    name: str
    fragment: str  # The initial URL fragment. If it contains `{repeat}`, each repeat loads it again.
    action: Callable  # Maps (page, repeat) to the element and its new value, or None for a click.
    script: str = TIME_TO_RESULT


def click_button(name):
    return lambda page, repeat: (page.get_by_role("button", name=name, exact=True), None)


def move_slider(page, repeat):
    return page.locator("[type=range]").first, str((20 + repeat) / 100)


def set_seed(page, repeat):
    return page.locator("[name=seed]").first, str(100 + repeat)


def pull_arm(page, repeat):
    return page.locator(".lever").nth(repeat % 3), None


CONTROLS = [
    Control("race", "Step (a frame of Play)", "", click_button("Step")),
    Control("race", "+5000", "", click_button("+5000")),
    Control("race", "+5000, the first time", "seed=1{repeat}", click_button("+5000")),
    Control("race", "ε slider", "", move_slider),
    Control("race", "New bandit", "", click_button("New bandit")),
    Control("race", "New bandit at step 6,000", "step=6000", click_button("New bandit")),
    Control("race", "add `auto`", "seed=2{repeat}", click_button("Add")),
    Control("race", "Drifting arms", "seed=3{repeat}", click_button("Drifting arms")),
    Control("inside", "Step", "view=inside", click_button("Step")),
    Control("inside", "Back", "view=inside&step=5000", click_button("Back")),
    Control("inside", "+5000", "view=inside", click_button("+5000")),
    Control("game", "a pull, exact", "view=game&hints=true", pull_arm),
    Control("game", "a pull, approximate", "view=game&hints=true&arms=10&horizon=200", pull_arm),
    Control("MDPs", "+5000 on RiverSwim", "view=mdp", click_button("+5000")),
    Control("MDPs", "a new seed on RiverSwim", "view=mdp", set_seed),
    Control("MDPs", "DeepSea", "view=mdp&seed=4{repeat}", click_button("DeepSea")),
    Control("MDPs", "+5000 on DeepSea", "view=mdp&problem=deep-sea&runs=1", click_button("+5000")),
    Control("MDPs", "ε slider on DeepSea", "view=mdp&problem=deep-sea&runs=1", move_slider),
    # Slow policies render incrementally.
    *(
        Control(view, f"add `{policy}`, first paint", fragment, click_button(policy), TIME_TO_FIRST_PAINT)
        for view, fragment, policies in (
            ("race", "seed=5{repeat}", ("probability-matching", "ids", "bayes-q", "bayes-search")),
            ("MDPs", "view=mdp&seed=5{repeat}", ("bamcp",)),
        )
        for policy in policies
    ),
]


def measure_latencies(page, url: str, control: Control) -> list[float]:
    """Return `REPEATS` latencies of `control` in milliseconds, after one warm-up."""
    latencies = []
    for repeat in range(REPEATS + 1):
        if repeat == 0 or "{repeat}" in control.fragment:
            page.goto(f"{url}#{control.fragment.format(repeat=repeat)}")
            wait_until_rendered(page)
        element, value = control.action(page, repeat)
        latencies.append(element.evaluate(control.script, value))
    return latencies[1:]


def main() -> None:
    if not CHROMIUM:
        sys.exit("chromium is not on PATH; install it with `apt-get install chromium`")
    print_header("view", "control", "median, ms", "maximum, ms")
    with run_playground() as server, launch_chromium() as browser:
        page = browser.new_page(viewport=VIEWPORT)
        for control in CONTROLS:
            latencies = measure_latencies(page, server.url, control)
            print_row(control.view, control.name, round(statistics.median(latencies)), round(max(latencies)))


if __name__ == "__main__":
    main()
