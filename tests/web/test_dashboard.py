"""The dashboard in a browser, on a real service."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time

import httpx
import numpy as np
import pytest

import regretless as rl

DECIDE, ADMIN = "decide-" + "d" * 16, "admin-" + "a" * 16
TOKENS = {"REGRETLESS_DECIDE_TOKEN": DECIDE, "REGRETLESS_ADMIN_TOKEN": ADMIN}
MARKUP = "<img src=x onerror=alert(1)>"


@contextlib.contextmanager
def run_service(directory, tokens):
    """Yield a client of a new service, with its address as `url`."""
    command = [
        sys.executable,
        "-m",
        "regretless",
        "serve",
        "--db",
        str(directory / "bandits.db"),
        "--port",
        "0",
    ]
    environment = {name: value for name, value in os.environ.items() if name not in TOKENS} | tokens
    log = directory / "log"
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, env=environment) as process:
        try:
            while not (found := re.search(r"http://127\.0\.0\.1:\d+", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            headers = {"Authorization": f"Bearer {ADMIN}"} if tokens else {}
            with httpx.Client(
                base_url=f"{found[0]}/v1/bandits", headers=headers, timeout=120, trust_env=False
            ) as client:
                client.url = found[0]
                yield client
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def service(browser, tmp_path_factory):
    with run_service(tmp_path_factory.mktemp("service"), {}) as client:
        yield client


def create_trained_bandit(service, name, rates, rounds=1, **settings):
    """Create a bandit, and give it rounds of 200 decisions whose arms pay at the given rates."""
    body = {"arms": list(rates), "reward_window": None, "policy": "random"} | settings
    service.put(name, json=body).raise_for_status()
    random = np.random.default_rng(0)
    for _ in range(rounds):
        decisions = service.post(f"{name}/decisions/batch", json=[{}] * 200).json()
        rewards = [
            {"id": each["id"], "reward": int(random.random() < rates[each["arm"]])} for each in decisions
        ]
        service.post(f"{name}/rewards/batch", json=rewards).raise_for_status()


def find_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def download_export(page, directory):
    with page.expect_download() as download:
        find_button(page, "Export the log").click()
    download.value.save_as(directory / download.value.suggested_filename)
    return directory / download.value.suggested_filename


def test_dashboard_shows_status_and_escapes_labels(page, service, tmp_path):
    create_trained_bandit(service, "banner", {"control": 0.2, MARKUP: 0.7, "x" * 200: 0.3}, rounds=5)
    status = service.get("banner").json()
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{service.url}/#bandit=banner")
    assert status["winner"] == MARKUP
    page.get_by_text(status["verdict"]).wait_for()
    rows = page.get_by_role("region", name="Arms").locator("tbody tr").all()
    for row, arm in zip(rows, status["arms"], strict=True):
        assert row.locator("bdi").inner_text() == arm["arm"]
        assert f"{arm['low']:.3f} to {arm['high']:.3f}" in row.inner_text()
        assert ("winner" in row.inner_text()) == (arm["arm"] == MARKUP)
    chart = page.get_by_role("group", name="Traffic shares over time")
    chart.press("End")
    shares = re.findall(r"([\d.]+)%", chart.locator(".tip").inner_text())
    assert len(shares) == 3 and sum(map(float, shares)) == pytest.approx(100, abs=0.2)
    assert page.locator("main img").count() == 0 and "NaN" not in page.content()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert rl.analyze(download_export(page, tmp_path)).decisions == 1000


def test_dashboard_first_decision_fills_traffic_chart(page, service):
    create_trained_bandit(service, "first", {"a": 0.5, "b": 0.5}, rounds=0)
    service.post("first/decisions")
    page.goto(f"{service.url}/#bandit=first")
    chart = page.get_by_role("group", name="Traffic shares over time")
    chart.wait_for()
    chart.locator(".area").first.wait_for(state="attached")
    assert chart.locator(".area").first.evaluate("area => area.getBBox().width") > 200


def test_dashboard_many_arms_pools_them_and_shows_warnings(page, service):
    service.put("many", json={"arms": list(range(150)), "reward_window": None, "policy": "random"})
    for _ in range(3):
        decisions = service.post("many/decisions/batch", json=[{}] * 1000).json()
    service.post("many/rewards", json={"id": decisions[0]["id"], "reward": 1})
    page.goto(f"{service.url}/#bandit=many")
    page.get_by_text(service.get("many").json()["warnings"][0]).wait_for()
    assert page.locator(".legend bdi").all_inner_texts()[6:] == ["other arms"]
    assert page.locator("tbody tr").count() == 100 and "NaN" not in page.content()


def test_dashboard_creates_pauses_and_refreshes_bandit(page, service):
    create_trained_bandit(service, "taken", {"a": 0.5, "b": 0.5}, rounds=0)
    page.expected.append("status of 4")
    page.goto(service.url)
    find_button(page, "New bandit").click()
    page.get_by_label("Name").fill("taken")
    page.get_by_label("Arms, one on each line").fill(" red, large \n\ngrün\n")
    page.get_by_label("Clients report successes").check()
    page.get_by_label("Seconds that a reward may take").fill("600")
    find_button(page, "Create").click()
    page.get_by_text("already a bandit named taken").wait_for()
    assert service.get("taken").json()["settings"]["arms"] == ["a", "b"]

    page.get_by_label("Name").fill("fresh")
    page.get_by_text("More settings").click()
    page.get_by_label("Policy").fill("thomson")
    find_button(page, "Create").click()
    page.get_by_text("did you mean 'thompson'").wait_for()
    page.get_by_label("Policy").fill("random")
    page.keyboard.press("Enter")
    page.get_by_role("heading", name="fresh").wait_for()
    settings = service.get("fresh").json()["settings"]
    assert (settings["arms"], settings["reward_window"]) == (["red, large", "grün"], 600)

    find_button(page, "Pause").click()
    find_button(page, "Resume").wait_for()
    assert service.post("fresh/decisions").status_code == 409
    find_button(page, "Resume").click()
    find_button(page, "Pause").wait_for()
    service.post("fresh/decisions").raise_for_status()
    page.get_by_role("link", name="fresh 1 decision").wait_for()
    service.delete("fresh")
    page.get_by_text("There is no bandit named fresh").wait_for()


def test_dashboard_with_tokens_admits_only_admin(page, tmp_path):
    with run_service(tmp_path, TOKENS) as service:
        create_trained_bandit(service, "secret", {"a": 0.5, "b": 0.5})
        page.goto(service.url)
        page.expected += ["status of 401", "status of 403"]
        for token, reason in (
            ("wrong", "not the admin token"),
            (DECIDE, "does not allow this operation"),
            ("töken", "not the admin"),
        ):
            page.get_by_label("Admin token").fill(token)
            page.keyboard.press("Enter")
            page.get_by_text(reason).wait_for()
            assert "secret" not in page.content()
        page.get_by_label("Admin token").fill(ADMIN)
        page.keyboard.press("Enter")
        page.get_by_role("heading", name="secret").wait_for()
        assert ADMIN not in page.content() + page.url
        assert rl.analyze(download_export(page, tmp_path)).decisions == 200

        line = page.locator("pre").first.inner_text().replace("$REGRETLESS_DECIDE_TOKEN", DECIDE)
        if shutil.which("curl"):
            reply = subprocess.run(
                [*shlex.split(line), "--noproxy", "*"], capture_output=True, check=True
            ).stdout
            assert json.loads(reply)["arm"] in ("a", "b")
        find_button(page, "Sign out").click()
        assert "secret" not in page.content() and page.evaluate("sessionStorage.length") == 0


def test_dashboard_service_outage_shows_notice_and_recovers(page, service):
    create_trained_bandit(service, "steady", {"a": 0.5, "b": 0.5}, rounds=0)
    page.goto(f"{service.url}/#bandit=steady")
    page.get_by_text("No decisions yet").first.wait_for()
    page.expected.append("net::ERR")
    page.route("**/v1/**", lambda route: route.abort())
    page.get_by_text("does not answer").wait_for()
    page.unroute("**/v1/**")
    page.get_by_text("does not answer").wait_for(state="hidden")
    assert page.get_by_role("heading", name="steady").is_visible()
