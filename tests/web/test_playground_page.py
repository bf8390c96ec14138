"""End-to-end tests of the playground page in a browser."""

import shlex

import pytest

import regretless as rl
from benchmarks.browser import run_playground, wait_until_rendered

VIEWS = ["view=race", "view=inside", "view=game&horizon=4&pulls=0121", "view=mdp&runs=2"]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def server(browser):
    with run_playground() as server:
        yield server


@pytest.fixture
def open_page(server, page):
    def open_page(url_fragment=""):
        page.goto("about:blank")
        page.goto(f"{server.url}#{url_fragment}")
        wait_until_rendered(page)

    return open_page


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    wait_until_rendered(page)


def submit_text(page, input_field, text):
    input_field.fill(text)
    input_field.press("Enter")
    wait_until_rendered(page)


def read_regrets(page):
    rows = page.get_by_role("region", name="Standings").locator("tbody tr").all()
    cells = [row.locator("th, td:not(:has(button))").all_inner_texts() for row in rows]
    return {label: float(regret.split()[0].replace(",", "")) for label, regret, *_ in cells}


def read_share_dialog(page):
    click_button(page, "Share or get code")
    texts = page.locator("dialog pre").all_inner_texts()
    page.keyboard.press("Escape")
    return texts


def test_page_default_view_matches_simulate(page, open_page):
    open_page()
    assert (
        page.get_by_role("group", name="Cumulative regret").locator("text", has_text="Lai–Robbins").count()
        == 1
    )
    assert page.get_by_role("group", name="Percent optimal").locator("path.line").count() == 3
    assert page.locator("#map h3").count() == 5
    _, _, problem, *policies = shlex.split(read_share_dialog(page)[1])[:6]
    assert policies == ["epsilon-greedy", "ucb1", "thompson"] and problem.count(",") == 9
    result = rl.simulate(problem, policies, horizon=1000, runs=100, seed=1)
    for expected in result, result.extend(5000):
        assert read_regrets(page) == pytest.approx(
            {policy.label: policy.regret.mean() for policy in expected}, rel=0.005
        )
        click_button(page, "+5000")


def test_url_after_changing_controls_restores_state(page, open_page):
    open_page()
    before = read_regrets(page)
    page.get_by_role("slider", name="epsilon").fill("0.5")
    wait_until_rendered(page)
    assert read_regrets(page)["epsilon-greedy:epsilon=0.5"] > 2 * before["epsilon-greedy"]
    click_button(page, "New bandit")
    assert read_regrets(page)["ucb1"] != before["ucb1"]
    for name in "Remove ucb1", "softmax", "Drifting arms", "One run", "Step":
        click_button(page, name)
    softmax = page.get_by_role("group", name="softmax")
    softmax.get_by_text("About and settings").click()
    submit_text(page, softmax.get_by_role("textbox", name="temperature"), "0.25")
    changed, link = read_regrets(page), read_share_dialog(page)[0]
    assert list(changed) == ["epsilon-greedy:epsilon=0.5", "thompson", "softmax:temperature=0.25"]
    page.wait_for_function("link => location.href === link", arg=link)
    open_page(link.partition("#")[2])
    assert read_regrets(page) == changed
    assert page.get_by_role("slider", name="epsilon").input_value() == "0.5"
    assert page.get_by_label("step", exact=True).input_value() == "1001"


def test_play_button_advances_until_paused(page, open_page):
    open_page("step=1")
    page.get_by_role("button", name="Play").click()
    page.wait_for_function("() => document.querySelector('[name=step]').value > 5")
    click_button(page, "Pause")
    step = page.locator("[name=step]").input_value()
    page.wait_for_timeout(300)
    assert page.locator("[name=step]").input_value() == step


def test_navigation_to_trace_and_back_keeps_state(page, open_page):
    open_page("seed=3&policies=ucb1&step=77")
    click_button(page, "Look inside ucb1")
    assert "upper bound" in page.locator(".why").inner_text() and "seed=3" in page.url
    assert page.inner_text(".why").startswith("Step 77:") and "t = 76" in page.inner_text(".why")
    click_button(page, "Restart")
    assert page.locator(".why").inner_text().startswith("Step 1: ucb1 pulled")
    assert page.locator("svg text", has_text="∞").count() == 10
    page.go_back()
    wait_until_rendered(page)
    assert list(read_regrets(page)) == ["ucb1"]


def test_game_keyboard_only_completes(page, open_page):
    open_page("view=game&horizon=5")
    page.get_by_label("show the value of information").focus()
    page.keyboard.press("Space")
    wait_until_rendered(page)
    page.keyboard.press("Tab")
    for _ in range(5):
        assert "true chance" not in page.inner_text("#stage") and "best pull" in page.inner_text(".levers")
        page.keyboard.press("Enter")
        wait_until_rendered(page)
    page.keyboard.press("Enter")
    wait_until_rendered(page)
    assert "of 5" in page.locator(".lever").first.inner_text()
    assert read_regrets(page).keys() == {"you", "epsilon-greedy", "ucb1", "thompson", "auto"}
    assert page.inner_text(".badge") == "exact"
    submit_text(page, page.get_by_label("pulls", exact=True).first, "200")
    assert page.inner_text(".badge") == "approximate"


def test_chart_keyboard_navigation_shows_tooltip(page, open_page):
    open_page()
    chart = page.get_by_role("group", name="Cumulative regret")
    chart.press("End")
    assert f"{read_regrets(page)['thompson']:.1f}" in chart.locator(".tip").inner_text()
    chart.press("ArrowLeft")
    assert "step 995" in chart.locator(".tip").inner_text()


def test_mdp_view_draws_visit_maps(page, open_page):
    open_page("view=mdp&runs=2")
    assert page.locator(".river > span").count() == 4 * 6
    click_button(page, "DeepSea")
    reached = ["cell" in goal.get_attribute("class") for goal in page.locator(".square > .goal").all()]
    assert reached == [False, True, True, True]


def test_page_time_limit_exceeded_suggests_smaller_size(page, open_page):
    open_page("runs=2000&step=1000000&policies=probability-matching&problem=bernoulli:arms=50")
    assert "limit exceeded" in page.text_content("#refusal")
    assert page.locator("#refusal button").inner_text().startswith("Try")
    submit_text(page, page.locator("[name=step]"), "10")
    assert page.locator("#refusal").is_hidden() and list(read_regrets(page)) == ["probability-matching"]


def test_page_slow_policy_draws_partial_results_and_stays_responsive(page, open_page):
    open_page("policies=ucb1")
    page.get_by_role("button", name="bayes-search").click()
    page.get_by_text("at step").wait_for()
    assert page.get_by_role("group", name="Cumulative regret").locator("circle").count() == 2
    page.get_by_role("button", name="Look inside ucb1").focus()
    page.wait_for_timeout(500)
    page.keyboard.press("Enter")
    wait_until_rendered(page)
    assert "ucb1 pulled" in page.locator(".why").inner_text()


@pytest.mark.parametrize(
    "url_fragment",
    [
        f"policies={MARKUP}",
        f"problem={MARKUP}",
        "policies=ucb1:=:x",
        "view=game&pulls=9x",
        "view=inside&step=1.5",
    ],
)
def test_page_invalid_url_shows_escaped_error(page, open_page, url_fragment):
    open_page(url_fragment)
    assert page.locator("#refusal").is_visible()
    assert (MARKUP in page.text_content("#refusal")) == (MARKUP in url_fragment)
    assert page.locator("main img, aside img").count() == 0


def test_page_empty_cache_shows_compilation_status(page, monkeypatch, tmp_path):
    monkeypatch.setenv("REGRETLESS_CACHE", str(tmp_path))
    with run_playground() as uncached_server:
        page.goto(uncached_server.url)
        page.get_by_text("Compiling a kernel").wait_for()
        assert uncached_server.worker.is_compiling
        page.goto("about:blank")


@pytest.mark.parametrize("url_fragment", VIEWS)
def test_view_narrow_viewport_fits_and_labels_controls(page, open_page, url_fragment):
    page.set_viewport_size({"width": 360, "height": 740})
    open_page(url_fragment)
    assert page.locator("#refusal").is_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert "NaN" not in page.content() and "undefined" not in page.content()
    find_unlabelled_script = (
        "all => all.filter(node => "
        "!(node.ariaLabel || node.labels.length || node.matches('button:not(:empty)')))"
    )
    assert page.eval_on_selector_all("input, select, button", find_unlabelled_script) == []


def test_share_pending_response_waits_for_matching_code(page, open_page):
    open_page("policies=ucb1")
    pending_routes = []
    page.route("**/api/race", lambda route: pending_routes.append(route), times=1)
    for name in "New bandit", "Share or get code":
        page.get_by_role("button", name=name).click()
    [link] = page.locator("dialog pre").all_inner_texts()
    assert "seed=2" in link
    pending_routes[0].continue_()
    wait_until_rendered(page)
    _, command, python = page.locator("dialog pre").all_inner_texts()
    assert "--seed 2" in command and "seed=2" in python


@pytest.mark.parametrize(
    ("url_fragment", "selector", "expected"),
    [("policies=ucb1", ".standings button", "view=inside"), ("view=game", ".lever b", "pulls=0")],
)
def test_click_that_spans_a_redraw_is_delivered(page, open_page, url_fragment, selector, expected):
    open_page(url_fragment)
    page.locator("[name=seed]").fill("9")  # The mousedown blurs this input, which triggers a redraw.
    box = page.locator(selector).first.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    wait_until_rendered(page)
    page.mouse.up()
    wait_until_rendered(page)
    link = read_share_dialog(page)[0]
    assert expected in link and "seed=9" in link


def test_page_wrong_problem_family_shows_correctable_error(page, open_page):
    open_page("problem=riverswim&policies=psrl")
    assert "takes k-armed problems" in page.text_content("#refusal")
    assert page.get_by_label("Problem", exact=True).input_value() == "riverswim"
    page.get_by_label("Problem", exact=True).select_option("bernoulli")
    wait_until_rendered(page)
    assert "psrl is for mdp problems" in page.text_content("#refusal")


def test_game_unsupported_policy_added_midway_completes(page, open_page):
    open_page("view=game&arms=10&horizon=3&pulls=01&policies=ucb1")
    click_button(page, "bayes-optimal")
    assert page.get_by_text("Playing without bayes-optimal").is_visible()
    page.locator(".lever").first.click()
    wait_until_rendered(page)
    assert read_regrets(page).keys() == {"you", "ucb1"}


def test_comparison_narrow_viewport_keeps_controls_reachable(page, open_page):
    page.set_viewport_size({"width": 360, "height": 640})
    open_page()
    chart = page.get_by_role("group", name="Cumulative regret")
    assert page.get_by_role("slider", name="epsilon").bounding_box()["y"] - chart.bounding_box()["y"] < 400
    chart.tap()
    assert chart.locator(".tip").is_visible()
    inside_button = page.get_by_role("button", name="Look inside ucb1")
    box = inside_button.bounding_box()
    assert box["x"] + box["width"] < 360
    inside_button.tap()
    wait_until_rendered(page)
    assert page.evaluate("scrollY") == 0 and "ucb1 pulled" in page.inner_text(".why")


def test_theme_follows_system_until_toggled(page, open_page):
    page.emulate_media(color_scheme="dark")
    open_page()
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(17, 20, 24)"
    click_button(page, "Switch between light and dark")
    page.reload()
    wait_until_rendered(page)
    assert page.evaluate(background) == "rgb(245, 246, 248)"
