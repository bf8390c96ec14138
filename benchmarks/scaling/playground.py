"""The playground in Chromium, from following a link to the painted result."""

import contextlib
import itertools
import multiprocessing
import sys
from collections.abc import Iterator
from functools import cached_property, partial
from urllib.parse import urlencode

from benchmarks.browser import CHROMIUM, launch_chromium, run_playground, wait_until_rendered
from benchmarks.playground import TIME_TO_RESULT, VIEWPORT
from benchmarks.scaling.cases import Baseline, BaselineKind, ScalingCase, get_policy_classes
from benchmarks.scaling.cli import PROBLEMS, create_python_compare_job
from benchmarks.scaling.measurement import measure_job
from benchmarks.timing import Cost, track_peak_memory

_VIEWS = {"k-armed": "race", "MDP": "mdp"}
_FASTEST_POLICIES = {"k-armed": "random", "MDP": "q-learning"}
_FOLLOW_LINK = f"(href) => ({TIME_TO_RESULT})(Object.assign(document.createElement('a'), {{ href }}), null)"


class _Browser(contextlib.ExitStack):
    """A playground and a browser page, which are started on first use."""

    _seeds = itertools.count(100)  # Each request has a new seed, so no response comes from a cache.

    @cached_property
    def _page(self):
        server, browser = self.enter_context(run_playground()), self.enter_context(launch_chromium())
        page = browser.new_page(viewport=VIEWPORT)
        page.goto(server.url)
        wait_until_rendered(page)
        return page

    def create_job(self, family, policy, run_count):
        (problem, horizon), page = PROBLEMS[family], self._page
        state = {"view": _VIEWS[family], "problem": problem, "policies": policy, "runs": run_count}
        state |= {"same": "false", "step": horizon, "horizon": horizon}

        def run():
            fragment = urlencode(state | {"seed": next(self._seeds)})
            read_memory_increase = track_peak_memory(multiprocessing.active_children()[0].pid)
            return Cost(page.evaluate(_FOLLOW_LINK, f"#{fragment}") / 1000, read_memory_increase())

        if run_count == 1:
            run()  # The worker process loads the kernels of this policy.
        return run

    def build_case(self, family: str, policy: str) -> ScalingCase:
        create_python_job = partial(create_python_compare_job, family, policy)

        def estimate_baseline_cost(run_count):
            overhead = measure_job(self.create_job, family, _FASTEST_POLICIES[family], 1, resample=True)
            return Cost(measure_job(create_python_job, run_count).seconds + overhead.seconds)

        baseline = Baseline(
            "Python + one rendered run", BaselineKind.INTERFACE, partial(partial, estimate_baseline_cost)
        )
        create_job, sizes = partial(self.create_job, family, policy), (1, 200, 2000)
        return ScalingCase(
            "playground",
            family,
            "race",
            policy,
            "runs",
            sizes,
            create_job,
            [baseline],
            create_pilot_job=create_python_job,
        )


def list_scaling_cases() -> Iterator[ScalingCase]:
    if not CHROMIUM:
        print("Skipping the playground: chromium is not on PATH", file=sys.stderr)
        return
    with _Browser() as browser:
        for family in _VIEWS:
            for policy in get_policy_classes(family):
                yield browser.build_case(family, policy)
