"""The audit page in a real browser."""

import random
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import curation
from tests.helpers import audits, jobs, paper_jobs
from tests.helpers.scripted_server import ScriptedServer, get_text

MARKUP = '</script><img src=x onerror="window.hit=1"><!-- $data ${x} <b>bold</b>'
REPORT = f"""## Heat Stress Corals bleach in *warm* water [1]. Reefs are **large. Many** are old.

All corals always die [1]. Nobody knows why `{MARKUP}` is so.

| Reef | Loss |
|---|---|
| [North](http://127.0.0.1/) | 30% [1] |
"""
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
DENSITY = '[data-setting="citations.min_density"]'


def answer_request(body):
    """Answer as the papers' models, as a screen, and as a checker that flags "always die" as an overstatement."""
    if body["model"] == "gpt-4.1":
        return None
    if body["model"] != "checker":
        return paper_jobs.answer_paper_request(body)
    if "Kelp" in get_text(body):
        return "This is not JSON."
    return {"support": "full", "overstatement": "generalized" if "always die" in get_text(body) else "faithful"}


@pytest.fixture(scope="module")
def server():
    with ScriptedServer(answer_request) as server:
        yield server


@pytest.fixture(scope="module")
def browser(job, shaped_job, server):
    """No server can start while Playwright's event loop runs, so those fixtures come first."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def write_page(out, version="latest"):
    curation.audit(version, out=out, html=out.parent / "audit.html")
    return out.parent / "audit.html"


@pytest.fixture(scope="module")
def job_page(job):
    return write_page(job.out, job.summary["version"])


@pytest.fixture(scope="module")
def shaped_page(shaped_job):
    return write_page(shaped_job.out)


@pytest.fixture(scope="module")
def reports_page(tmp_path_factory, server):
    directory, sources = tmp_path_factory.mktemp("reports"), [{"title": MARKUP, "text": f"Some bleached. {MARKUP}"}]
    rows = [
        {"query": MARKUP, "report": REPORT, "sources": sources},
        {"query": "Where do algae grow?", "report": "Kelp grows in cold water [1].", "sources": sources},
    ]
    curation.run(
        "filter-reports", jobs.write_rows(directory / "in.jsonl", rows), out=directory / "store",
        model=f"judge=openai:checker@{server.url}", set={"faithfulness.checker": "judge"},
    )  # fmt: skip
    return write_page(directory / "store")


@pytest.fixture(scope="module")
def desktop(browser):
    return browser.new_context()


@pytest.fixture
def open_page(browser, desktop):
    """A function that opens an HTML file, which must raise no error and send no request."""
    pages, errors = [], []

    def open_file(file, **device):
        pages.append(page := browser.new_page(**device) if device else desktop.new_page())
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: request.url == file.as_uri() or errors.append(request.url))
        page.goto(file.as_uri())
        return page

    yield open_file
    for page in pages:
        assert page.evaluate("window.hit") is None
        page.close()
    assert errors == []


def test_dragging_a_threshold_shows_the_count_of_a_rerun(job, job_page, open_page):
    page = open_page(job_page)
    card = page.locator(DENSITY)
    card.scroll_into_view_if_needed()
    handle, plot = card.locator(".handle").bounding_box(), card.locator(".plot").bounding_box()
    page.mouse.move(handle["x"], handle["y"] + 30)
    page.mouse.down()
    page.mouse.move(plot["x"] + plot["width"] * 36 / 53, handle["y"] + 30, steps=3)
    page.mouse.up()
    assert page.inner_text(".overrides code") == "--set citations.min_density=0.68"
    count = int(card.locator(".passing").inner_text())
    assert count == audits.count_passed_rows(job.rerun(set={"citations.min_density": 0.68}), "citations", "sft")
    assert count < audits.count_passed_rows(job.summary, "citations", "sft")
    card.get_by_text("reset").click()
    assert page.is_hidden(".overrides")


def test_back_and_reload_restore_the_view_and_keep_the_thresholds(job_page, open_page):
    page = open_page(job_page)
    page.locator(".funnel .chip", has_text="too short").click()
    page.locator(f"{DENSITY} input").press("ArrowRight")
    options, passing_count = page.inner_text(".overrides code"), page.inner_text(f"{DENSITY} .passing")
    page.locator(".row").first.click()
    page.reload()
    expect(page.locator("dialog .chip")).to_have_text("length: too short")
    assert (page.inner_text(".overrides code"), page.inner_text(f"{DENSITY} .passing")) == (options, passing_count)
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    assert page.input_value("#rows select") == "queries · length · too short"
    page.go_back()
    expect(page.locator("#rows select")).to_have_value("")
    assert page.inner_text(".overrides code") == options and "min_density" in page.url


def test_choosing_a_reason_moves_focus_to_its_rows_and_says_how_many_are_sampled(job, job_page, open_page):
    page = open_page(job_page)
    page.locator(".funnel .chip", has_text="too short").press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator(".row").first).to_be_focused()
    assert set(page.locator(".row .chip").all_inner_texts()) == {"length: too short"}
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    expect(page.locator(".row").first).to_be_focused()
    expect(page).not_to_have_url(re.compile("row="))
    page.locator(".funnel .chip", has_text="see rows").first.click()
    page.get_by_text("Show all").click()
    sampled_count, kept_count = page.locator(".row").count(), job.summary["rows"]["kept"]
    assert sampled_count < kept_count
    assert f"has {sampled_count} of {kept_count} rows" in page.inner_text(".list-summary")
    page.locator(".funnel .chip", has_text="personal info").first.click()
    assert "never stored or shown" in page.inner_text(".list")


def test_search_highlights_text_ignores_reasons_and_offers_other_outcomes(job_page, open_page):
    page = open_page(job_page)
    page.fill("[type=search]", "short")
    assert page.locator(".row").count() == 0
    page.locator(".funnel .chip", has_text="too short").click()
    page.fill("[type=search]", "BACTERIA become")
    assert page.inner_text(".list-summary").startswith("0 matching")
    page.get_by_text("more in other outcomes").click()
    assert page.locator(".row").first.locator("mark").all_inner_texts()[:2] == ["bacteria", "become"]
    page.fill("[type=search]", "studies [1]")
    assert "studies" in page.locator(".row .excerpt mark").all_inner_texts()


def test_on_a_phone_only_a_sideways_swipe_moves_a_threshold_and_the_funnel_has_headers(job_page, open_page):
    page = open_page(job_page, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator(".step.head").first.get_by_text("rows in")).to_be_visible()
    session = page.context.new_cdp_session(page)

    def swipe_plot(dx, dy):
        page.locator(f"{DENSITY} .plot").evaluate("plot => plot.scrollIntoView({block: 'center'})")
        box, scroll_position = page.locator(f"{DENSITY} .plot").bounding_box(), page.evaluate("scrollY")
        for index, kind in enumerate(["touchStart", *["touchMove"] * 4]):
            point = {"x": box["x"] + 200 + dx * index, "y": box["y"] + 40 + dy * index}
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        return scroll_position

    swipe_plot(15, 1)
    page.locator(DENSITY).get_by_text("reset").click()
    scroll_position = swipe_plot(3, -30)
    page.evaluate(
        "start => new Promise(function poll(done) { scrollY > start ? done() : setTimeout(poll, 20, done) })",
        scroll_position,
    )
    assert page.is_hidden(".overrides")


def test_pair_shows_both_reports_and_the_votes(job_page, open_page):
    page = open_page(job_page)
    page.select_option("#rows select", "dpo · kept")
    page.locator(".row").first.click()
    assert page.locator("dialog .report").count() == 2
    assert page.locator("dialog .report .chip", has_text="winner").count() == 1
    assert page.locator("dialog tbody td:first-child").all_inner_texts() == ["judge-a", "judge-b"]


def test_report_is_formatted_with_its_marks_and_markup_is_escaped(reports_page, open_page):
    page = open_page(reports_page)
    page.locator(".row", has_text="onerror").click()
    assert page.inner_text("dialog h2") == MARKUP
    report = page.locator(".markdown")
    assert report.locator("h4").all_inner_texts() == ["Heat Stress"]
    assert report.locator("em").all_inner_texts() == ["warm"]
    assert report.locator("td").all_inner_texts() == ["[North](http://127.0.0.1/)", "30% 1"]
    assert report.locator("strong .uncited").all_inner_texts() == ["large.", "Many"]
    assert report.locator("code").inner_text() == MARKUP
    assert report.locator("mark.overstated").inner_text().startswith("All corals always die")
    assert report.locator(".cite").count() == 3
    report.locator(".cite").first.click()
    assert page.inner_text(".source p") == f"Some bleached. {MARKUP}"
    assert page.locator("dialog :is(img, a)").count() == 0


def test_failed_row_shows_its_cause_and_the_command_for_its_prompts(reports_page, open_page):
    page = open_page(reports_page)
    page.locator(".funnel .chip.failed").click()
    page.click(".row")
    assert page.inner_text("dialog .chip.failed") == "faithfulness: invalid reply"
    assert re.fullmatch(r"curation why \w+ --prompts", page.inner_text("dialog header code"))
    assert "Kelp grows" in page.inner_text(".markdown")


def test_near_duplicate_shows_its_similarity_and_the_differing_words(shaped_job, shaped_page, open_page):
    page = open_page(shaped_page)
    page.locator(".funnel .chip", has_text="near duplicate").click()
    page.click(".row")
    (similarity,) = jobs.read_ledger(shaped_job.summary).filter(reason="near_duplicate")["similarity"]
    assert f"similarity {similarity:.2f}" in page.inner_text(".original")
    assert page.locator("dialog mark").all_inner_texts() == ["Austrlaia", "Australia"]


def test_breakdown_names_the_value_that_a_step_removes_most(shaped_page, open_page):
    page = open_page(shaped_page)
    assert page.inner_text(".disparity") == "length removes 50% of BR, and 0% of the other rows."
    rows = [row.split() for row in page.locator(".breakdown tbody tr").all_inner_texts()]
    assert ["BR", "40", "50%"] in [row[:3] for row in rows]
    page.select_option("#breakdowns select", "queries.share")
    assert page.locator(".breakdown td:first-child").all_inner_texts() == ["sft", "dpo", "all rows"]


def test_annotate_outputs_have_a_histogram_and_a_breakdown(shaped_job, shaped_page, open_page):
    page, entries = open_page(shaped_page), jobs.read_ledger(shaped_job.summary)
    assert page.inner_text(".funnel code") == "difficulty < 5"
    titles = page.locator("#annotations .column:has(.bar)").evaluate_all("columns => columns.map((item) => item.title)")
    assert titles == [f"{entries.filter(difficulty=value).height} rows at {value}" for value in (2, 4)]
    page.select_option("#breakdowns select", "queries.field")
    assert page.locator(".breakdown td:first-child").all_inner_texts() == ["other", "zoology", "all rows"]


def test_topic_map_is_operated_by_keyboard_and_shows_examples_and_drop_rates(shaped_job, shaped_page, open_page):
    page, entries = open_page(shaped_page), jobs.read_ledger(shaped_job.summary)
    expect(page.locator(".topic")).to_have_count(3)
    page.locator(".topic-map").press("ArrowRight")
    members = entries.filter(topic_id=0)
    assert page.inner_text(".topic-panel h3") == members["topic"][0]
    assert page.inner_text(".topic-panel header p").startswith(f"{members.height} rows")
    rate = 1 - members.filter(status="kept").height / members.height
    step, percent = page.locator(".bar-row").last.inner_text().split()
    assert (step, float(percent.rstrip("%"))) == ("sample", round(100 * rate, 1))
    selected_ids = set()
    for key in ("ArrowRight", "ArrowDown", "ArrowLeft", "ArrowUp", "ArrowRight"):
        page.keyboard.press(key)
        selected_ids.add(page.get_attribute(".topic[aria-selected=true]", "id"))
    assert len(selected_ids) > 1
    page.keyboard.press("Escape")
    page.locator(".bar-row", has_text="Topic 2").press("Enter")
    assert "Too few users" in page.inner_text(".topic-panel") and page.locator(".example").count() == 0
    page.locator("#topic-1 polygon").click()
    page.locator(".example").first.press("Enter")
    assert page.inner_text(".topic-panel h3") in page.inner_text("dialog dl")
    page.keyboard.press("Escape")
    page.select_option("#topics select", "queries.dedup")
    assert all(text.startswith("≈") for text in page.locator(".topic small").all_text_contents())


def test_cell_areas_are_proportional_to_topic_sizes(shaped_page, open_page):
    page, rng = open_page(shaped_page), random.Random(0)
    for sizes in ([1], [100, 3, 3], [100, *[1] * 19], [100 / rank for rank in range(1, 31)]):
        items = [{"x": rng.random(), "y": rng.random(), "size": size} for size in sizes]
        areas = page.evaluate("items => layOutCells(items, 750, 570).map((cell) => cell.area)", items)
        assert areas == pytest.approx([750 * 570 * size / sum(sizes) for size in sizes], rel=0.1)


def test_run_stopped_by_its_budget_shows_its_pending_rows(tmp_path, server, open_page):
    log, model = audits.write_log(tmp_path, 20), f"openai:gpt-4.1@{server.url}"
    with pytest.raises(curation.Stopped) as error:
        curation.run("queries", log, out=tmp_path / "store", model=model, skip="language", budget=0.01)
    page, rows = open_page(write_page(tmp_path / "store")), error.value.summary["rows"]
    assert "incomplete" in page.inner_text(".problem") and "budget" in page.inner_text(".problem")
    assert page.locator(".funnel .chip.pending b").inner_text() == str(rows["pending"])
    assert page.locator(".stat", has_text="pending").inner_text().split() == [str(rows["pending"]), "pending"]
    assert page.locator(".stat", has_text="failed").inner_text().split() == ["0", "failed"]


def test_page_works_in_a_notebook_without_changing_its_history(shaped_job, tmp_path, open_page):
    (file := tmp_path / "notebook.html").write_text(curation.audit(out=shaped_job.out)._repr_html_())
    page = open_page(file)
    frame, history_length = page.frame_locator("iframe"), page.evaluate("history.length")
    assert page.get_attribute("iframe", "sandbox") == "allow-scripts"
    frame.locator("nav a", has_text="Thresholds").click()
    frame.locator(".plot input").first.press("ArrowRight")
    expect(frame.locator(".overrides")).to_be_visible()
    frame.locator(".row").first.click()
    frame.locator(".close").click()
    expect(frame.locator("dialog")).to_be_hidden()
    assert (page.url, page.evaluate("history.length")) == (file.as_uri(), history_length)


def test_question_shows_its_figure_and_escapes_the_caption(tmp_path, server, open_page):
    paper = paper_jobs.write_paper(tmp_path / "papers", 0, sections=2)
    paper.write_text(paper.read_text().replace("Counts of", MARKUP.replace("<", "&lt;")))
    paper_jobs.run_papers(server, paper, tmp_path / "store")
    page = open_page(write_page(tmp_path / "store"))
    page.fill("[type=search]", "onerror")
    page.click(".row")
    assert MARKUP in page.inner_text("figcaption")
    assert "A marked rise" in page.inner_text("dialog")
    assert page.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 32
