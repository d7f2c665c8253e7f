"""The report in a real browser."""

import shutil

import pytest

from loopfuse import Config, Detector
from loopfuse.cli.figures import summarise_labelled
from loopfuse.packaged import SCENARIOS
from loopfuse.report.page import write_page
from loopfuse.report.summary import Summary
from loopfuse.scan import scan, scan_runs
from loopfuse.transcripts import read_runs
from loopfuse.tuning.figures import figures
from tests.scan.runs import USAGE, healthy, loopfuse, looping, save, without_model

PLAIN = Config(semantic=False)
MARKUP = '</pre></script><img src=x onerror="document.title=1"><b id="ours">{{ 7*7 }}&amp;\ud800'


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def show(browser):
    """Opens a page, and afterwards checks that it asked for nothing and reported no error."""
    pages, requests, problems = [], [], []

    def show(path, **options):
        page = browser.new_page(**{"viewport": {"width": 1400, "height": 1000}, **options})
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield show
    for page in pages:
        page.close()
    assert (len(requests), problems) == (len(pages), [])


@pytest.fixture
def report(tmp_path):
    def report(*runs):
        loopfuse("scan", save(tmp_path, *runs), without_model(tmp_path), "--html", path)
        return path

    path = tmp_path / "report.html"
    return report


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    path, summary = tmp_path_factory.mktemp("report") / "examples.html", Summary()
    for scanned in scan([SCENARIOS]):
        summary.add(scanned)
    write_page(path, "scan.html", summary, Config())
    return path


def shown(page):
    return page.locator("section:visible")


@pytest.mark.parametrize("scripts", [True, False])
def test_the_worst_run_comes_first_and_a_click_shows_another(show, report, scripts):
    runs = [looping(f"{n} steps", n, usage=USAGE, model="gpt-4o") for n in (8, 30, 12)]
    page = show(report(healthy(), *runs), java_script_enabled=scripts)
    assert page.locator("nav a").all_inner_texts() == ["30 steps", "12 steps", "8 steps"]
    assert "$" in page.locator("nav tbody tr").first.inner_text()
    assert shown(page).locator("h2").inner_text() == "30 steps repeat"
    page.get_by_role("link", name="8 steps").click()
    assert shown(page).locator("h2").inner_text() == "8 steps repeat"
    assert "Same result".upper() in shown(page).inner_text()


def test_the_curve_is_drawn_against_its_thresholds(show, examples):
    page = show(examples)
    page.get_by_role("link", name="language_switch-a").click()

    def height(selector):
        box = shown(page).locator(f".curve {selector}").first.bounding_box()
        return -(box["y"] + box["height"] / 2)

    assert height(".level.nudge") < height(".level.stop")
    assert height(".level.nudge") - 1 <= height("circle.nudge")


def test_the_heat_map_holds_true_cosines(show, examples):
    page = show(examples)
    page.get_by_role("link", name="language_switch-a").click()
    cells = shown(page).locator(".heat g")
    box = cells.evaluate("(map) => map.getBoundingClientRect().toJSON()")
    cell = box["width"] / 10
    page.mouse.move(box["x"] + 1.5 * cell, box["y"] + box["height"] / 2 + 0.5 * cell)
    cosine = Detector().similarity(
        "wiki_search how to renew VPN certificate", "wiki_search 如何续期 VPN 证书"
    )
    assert shown(page).locator("output").inner_text() == f"steps 2 and 6: {cosine:.2f}"


def test_without_the_model_the_page_says_what_it_shows(show, report):
    text = shown(show(report(looping()))).inner_text()
    assert "word overlap" in text
    assert "The embedding model is off" in text
    assert "cosine" not in text


def test_transcript_text_stays_text(show, report):
    page = show(report(looping(MARKUP, query=MARKUP, result=MARKUP, tool=MARKUP)))
    assert page.locator("img, #ours").count() == 0
    for place in ("h2", ".goal", "pre"):
        assert MARKUP[:-1] in shown(page).locator(place).first.inner_text()


@pytest.mark.parametrize(
    ("language", "text"),
    [("ko", "시계 가격 없음"), ("ja", "時計の価格は不明です"), ("zh", "没有价格")],
)
def test_scripts_are_shown_as_written_and_tagged(show, report, language, text):
    escaped = text.encode("unicode_escape").decode()  # As most tools write JSON.
    card = shown(show(report(looping(query=text, result=escaped)))).locator("article").last
    assert card.get_attribute("lang") == language
    assert card.locator("pre").last.inner_text() == text


@pytest.mark.parametrize("width", [400, 900, 1400])
def test_long_words_do_not_widen_the_page(show, report, width):
    run = looping("i" * 500, query="q" * 5000, result="r" * 5000, tool="t" * 200)
    page = show(report(run), viewport={"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_thousand_runs_are_filtered_and_drawn_one_at_a_time(show, report):
    path = report(*(looping(f"run {n}", 7) for n in range(1010)))
    page = show(path)
    assert path.stat().st_size < 8_000_000
    assert (page.locator("section").count(), shown(page).count()) == (1000, 1)
    assert "Only 1,000 runs are shown, of 1,010" in page.locator("footer").inner_text()
    page.get_by_role("searchbox").fill("RUN 998")
    assert page.locator("nav a:visible").all_inner_texts() == ["run 998"]


def test_a_page_without_loops_owns_up_to_unread_input(show, report):
    text = show(report(healthy(), "{oops")).inner_text("body")
    assert "No run was nudged or stopped" in text
    assert "Not everything could be read: 1 error" in text


@pytest.fixture
def labelled(tmp_path):
    """A caught loop, a missed one, a false alarm and a healthy run, with their figures."""
    path = save(
        tmp_path,
        looping("caught", 30) | {"label": {"loop": True, "spans": [[2, 30]]}},
        healthy("unseen") | {"label": {"loop": True, "spans": [[2, 3]]}},
        looping("wronged") | {"label": {"loop": False}},
        healthy() | {"label": {"loop": False}},
    )
    runs = list(scan_runs(read_runs([path]), PLAIN))
    return runs, figures((each.run, each.nudge_step, each.stop_step) for each in runs)


def test_the_page_of_eval_has_its_figures_on_top_and_its_mistakes_first(show, labelled, tmp_path):
    runs, found = labelled
    table = (["Source", "Caught"], [[MARKUP, found.caught]])
    context = {"figures": found, "tables": [table], "notes": [MARKUP]}
    write_page(tmp_path / "e.html", "eval.html", summarise_labelled(runs), PLAIN, **context)
    page = show(tmp_path / "e.html")
    assert page.locator(".tiles div").first.inner_text().startswith("50.0%\ncaught\n1 of 2")
    assert "50.0% (1/2)" in page.locator(".panels").inner_text()
    assert page.locator("nav a").all_inner_texts() == ["wronged", "unseen", "caught"]
    assert page.locator("nav .tag").all_inner_texts() == ["false alarm", "missed"]
    page.get_by_role("link", name="unseen").click()
    assert shown(page).locator(".labelled").count() == 1
    assert page.locator("img, #ours").count() == 0


def test_the_page_of_tune_draws_the_trade_off(show, labelled, tmp_path):
    runs, before = labelled
    silent = figures((each.run, None, None) for each in runs)
    best = figures((each.run, 3 if each.run.label.loop else None, None) for each in runs)
    chart = {"curve": [best, silent, before], "max_false_alarms": 0.02}
    context = {"before": before, "figures": best, "notes": [], **chart}
    write_page(tmp_path / "t.html", "tune.html", summarise_labelled(runs), PLAIN, **context)
    page = show(tmp_path / "t.html")
    old, new = (page.locator(f".{name} circle").bounding_box() for name in ("before", "after"))
    assert new["x"] < old["x"]
    assert new["y"] < old["y"]
    assert page.locator(".trade-off > circle").count() == 3
    assert "before tuning 50.0% (1/2)" in page.locator(".tiles").inner_text()
