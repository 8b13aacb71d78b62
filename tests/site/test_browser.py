"""The site in Chromium, opened from disk. Every test fails on a console error or a request beyond its folder."""

import csv
import math
import os
import shutil
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlparse
from urllib.request import url2pathname

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from support import sites
from support.sites import MARKUP

from care_eval.cli.main import main
from care_eval.models.chain import Chain
from care_eval.verify.submissions.config import read_model_config

pytestmark = pytest.mark.xdist_group("browser")
TABS = [
    "Leaderboard",
    "Pareto explorer",
    "Stochasticity lab",
    "Compute audit",
    "Models",
    "Protocol",
    "Submit",
    "Figures",
]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
visits = count()
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 800}


@pytest.fixture(scope="module")
def chromium():
    found = shutil.which("chromium")
    if found is None and "CI" not in os.environ:
        pytest.skip("chromium is not installed")
    assert found, "With CI set, chromium must be on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET)


@pytest.fixture(scope="module")
def site(chromium, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a site #1")
    roberta, marked = sites.clone_without_store(folder), sites.marked_up_study(folder / "marked")
    sites.three_submissions(folder / "submissions", folder / "receipts")
    flags = ["--outputs", roberta, folder / "marked", "--submissions", folder / "submissions"]
    assert main(["site", *map(str, [*flags, "--receipts", folder / "receipts", "--into", folder / "site"])]) == 0
    boards = sites.read_script(folder / "site/assets/data.js")["boards"]
    return SimpleNamespace(
        uri=(folder / "site").as_uri(),
        boards={board["setting"].get("evaluator"): board["id"] for board in boards},
        marked=marked,
        table=lambda name: pd.read_parquet(roberta / f"tables/{name}.parquet"),
    )


@pytest.fixture(scope="module")
def watched(chromium, site):
    """One page for all tests, since loading Plotly is slow."""
    page, faults = chromium.new_page(reduced_motion="reduce", offline=True), []
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("request", lambda sent: sent.url.startswith((f"{site.uri}/", "blob:", "data:")) or faults.append(sent.url))
    expect.set_options(timeout=30_000)
    return page, faults


@pytest.fixture
def page(watched, site):
    page, faults = watched
    page.set_viewport_size(DESKTOP)

    def visit(view, evaluator="distilgpt2", further=""):
        # So that the heading is that of the new view, even where only the choices change.
        page.evaluate("document.querySelector('h1')?.remove()")
        page.goto(f"{site.uri}/index.html#{view}?board={site.boards[evaluator]}&{further}&visit={next(visits)}")
        expect(page.locator("h1")).to_be_visible()
        drawn(page)

    page.visit = visit
    yield page
    found = faults[:]
    faults.clear()
    assert found == []
    assert page.evaluate("window.ran") is None


def drawn(page):
    expect(page.locator(".chart:not([data-drawn])")).to_have_count(0)


def tab_to(page, selector, key="Tab"):
    for _ in range(120):
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
        page.keyboard.press(key)
    pytest.fail(f"The keyboard does not reach {selector}.")


def rows_of(page, table):
    """Each row's cells by their heading, as text on one line."""
    read = """region => [...region.querySelectorAll("tr")].map(row => [...row.cells].map(cell => cell.textContent))"""
    head, *body = page.get_by_role("region", name=table, exact=True).evaluate(read)
    return [dict(zip((name.rstrip(" ↑↓") for name in head), row, strict=True)) for row in body]


def saved(page, selector):
    with page.expect_download() as download:
        page.locator(selector).first.press("Enter")
    return download.value.path()


def test_the_keyboard_reaches_every_view_and_each_fits_a_phone(page):
    page.visit("figures")
    page.set_viewport_size(PHONE)
    page.locator("#skip").focus()
    for tab in TABS:
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text(tab)
        drawn(page)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], tab
        assert page.locator("main .tier").count() > 0, tab


def test_every_board_draws_in_every_view_that_has_one(page):
    page.visit("leaderboard")
    each_board = """views => SITE.boards.flatMap(({id}) => views.map(view => {
        state.view = view;
        choose({board: id});
        return main.innerText;
    }))"""
    texts = page.evaluate(each_board, ["pareto", "stochasticity", "compute", "leaderboard"])
    assert len(texts) == 4 * 15
    assert [text for text in texts if any(word in text for word in ("NaN", "undefined", "null", "[object"))] == []


def test_the_leaderboard_sorts_filters_and_changes_temperature_by_keyboard(page, site):
    def expected(temperature, metric, decimals, rising):
        cells = site.table("cells").query("unmask_temp == @temperature")
        means = cells.groupby(["strategy", "steps"])[metric].mean().sort_values(ascending=rising)
        alone = site.table("by_document").query("a_unmask_temp == @temperature and b.isna()")
        errors = alone.set_index(["a", "a_steps"])[f"{metric}_se"]
        return [f"{mean:.{decimals}f} ± {errors[cell]:.{decimals}f}" for cell, mean in means.items()]

    def shown(column):
        return [row[column] for row in rows_of(page, "Leaderboard")[1:]]

    page.visit("leaderboard")
    human, best, *_ = rows_of(page, "Leaderboard")
    seeds = site.table("cells").groupby("seed")["mauve_human"].mean()
    reach = 4.3027 * seeds.std() / math.sqrt(3)
    assert human["95% interval"] == f"{seeds.mean() - reach:.3f} to {seeds.mean() + reach:.3f}"
    assert (human["#"], best["#"], "self-evaluated" in best["Strategy and model"]) == ("", "1", True)
    assert shown("MAUVE") == expected(0.25, "mauve", 3, rising=False)

    page.locator("#skip").press("Enter")
    tab_to(page, "[name=temp]")
    page.keyboard.press("ArrowLeft")
    assert shown("MAUVE") == expected(0, "mauve", 3, rising=False)
    tab_to(page, "#sort-ppl")
    page.keyboard.press("Enter")
    assert shown("Perplexity") == expected(0, "ppl", 1, rising=True)
    page.keyboard.press("Enter")
    assert (shown("Perplexity"), shown("#")[-1]) == (expected(0, "ppl", 1, rising=False), "1")
    tab_to(page, "#sort-nfe", "Shift+Tab")
    page.keyboard.press("Space")
    assert shown("NFE") == ["8", "9", "12", "15", "16", "16", "17", "29"]

    tab_to(page, "#search", "Shift+Tab")
    page.keyboard.type("random")
    assert shown("NFE") == ["9", "16", "17"]
    tab_to(page, "#level", "Shift+Tab")
    page.keyboard.press("End")
    matched = site.table("compute_matched").query("strategy == 'random' and unmask_temp == 0")
    page.locator("#sort-mauve").press("Enter")
    open_question = "by document; the gap may matter; {:,.0f} more samples would settle it"
    verdicts = [
        f"{row.verdict}Holm's p {row.p_holm:.3f} {open_question.format(row.more_samples)}"
        for row in matched.itertuples()
    ]
    assert (shown("NFE"), shown("Against none")) == (["16"], verdicts)
    page.reload()
    assert shown("NFE") == ["16"], "the address holds what was chosen"


def test_the_pareto_front_follows_the_temperature_and_a_point_opens_its_entry(page, site):
    page.visit("pareto")
    for query in ("unmask_temp >= 0", "unmask_temp == 0", "unmask_temp == 0.25"):
        means = site.table("cells").query(query).groupby(["strategy", "steps", "unmask_temp"])[["ppl", "mauve"]].mean()
        rising = means.sort_values("ppl")
        front = rising[rising["mauve"] == rising["mauve"].cummax()]
        drawn(page)
        assert page.locator(".chart").evaluate("chart => chart.data[0].x") == pytest.approx(front["ppl"].tolist())
        assert [bool(row["Front"]) for row in rows_of(page, "The points")].count(True) == len(front)
        page.locator("[name=temp]:checked").press("ArrowRight")
    drawn(page)
    assert "self-evaluated" in saved(page, ".save").read_text()
    page.locator(".chart .trace .point").first.click(force=True)
    expect(page.locator("#reader")).to_contain_text("built without this cell's samples")


def test_the_stochasticity_lab_shows_the_studys_own_contrasts_and_effects(page, site):
    page.visit("stochasticity", further="metric=ppl")
    contrasts = site.table("contrasts").query("metric == 'ppl' and unmask_temp == 0.25")
    shown = {row["Strategy"]: row["unmask_temp 0.25"].replace("−", "-") for row in rows_of(page, "Gaps to none")}
    assert shown == {
        f"{row.strategy} {row.steps} steps": f"{row.verdict.replace('inconclusive', '')}{row.gap:.1f} ± {row.se:.1f}"
        for row in contrasts.itertuples()
    }
    anova = site.table("anova").query("metric == 'ppl' and grid == 'sweep'").dropna(subset="eta2")
    shares = {row["Effect"]: row["Share of all variance (η²)"] for row in rows_of(page, "Effect sizes")}
    assert shares == {row.effect: f"{row.eta2:.1%}" for row in anova.itertuples()}
    at_quarter = rows_of(page, "Standings at this temperature")
    page.locator("[name=temp]:checked").press("ArrowLeft")
    expect(page.get_by_role("heading", name="At unmask_temp 0", exact=True)).to_be_visible()
    assert rows_of(page, "Standings at this temperature") != at_quarter


def test_the_equalizer_shows_the_counted_runs_within_each_budget(page):
    def afforded():
        rows = rows_of(page, "What each strategy affords")[:3]
        return [(row["Steps"], row["Passes spent"], row["Status"]) for row in rows]

    page.visit("compute")
    page.locator("#skip").press("Enter")
    tab_to(page, "#budget")
    assert afforded() == [("16", "16", "matched"), ("15", "16", "matched"), ("8", "15", "matched")]
    page.keyboard.press("Home")
    assert [status for *_, status in afforded()] == ["matched", "no run fits", "no run fits"]
    page.keyboard.press("End")
    expect(page.locator("output.budget")).to_have_text("29 passes")
    assert afforded() == [("16", "16", "under budget"), ("16", "17", "under budget"), ("16", "29", "matched")]
    page.visit("compute", None)
    expect(page.locator("main")).to_contain_text("No passes were counted")


def test_samples_and_their_replay_are_those_of_the_store(page, site):
    page.visit("leaderboard", MARKUP, "sort=nfe&reversed=")
    page.locator("#skip").press("Enter")
    tab_to(page, "[aria-label^='Samples of']")
    page.keyboard.press("Enter")
    tab_to(page, "[name=seed]")
    page.keyboard.press("ArrowRight")
    stored = site.marked.samples().query("strategy == 'high_entropy' and seed == 43")
    expect(page.locator(".sample mark")).to_have_text(stored["text"].tolist())
    assert page.locator(".sample details .passage").count() == len(stored)

    tab_to(page, "#replay-step")
    first, tokens = stored.iloc[0], page.locator(".canvas .token")
    words = Chain.load(*site.marked.store.root.glob("chains/*")).words
    shown, remasks = [""] * 12, 0
    for step, line in enumerate([*first["trace"], "#" * 12]):
        page.keyboard.press("ArrowRight")
        states = tokens.evaluate_all("tokens => tokens.map(token => token.dataset.state)")
        assert "".join(".#"[state in ("fresh", "kept", "draft")] for state in states) == line
        shown = [word * (state != "masked") for word, state in zip(shown, states, strict=True)]
        for event in (event for event in first["events"] if event["step"] == step):
            shown[event["position"]] = words[event["token"]]
            remasks += event["action"] == "remask"
        assert tokens.all_text_contents() == shown
        expect(page.locator(".player output")).to_contain_text(f", {remasks} so far")
    assert remasks == first["remasks"] > 0
    assert tokens.all_text_contents() == first["text"].split()
    record = """status => {
        window.stepsShown = [];
        const note = () => stepsShown.push(status.textContent.split(":")[0]);
        new MutationObserver(note).observe(status, {childList: true});
    }"""
    page.locator(".player output").evaluate(record)
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#replay-play")).to_have_text("Play")
    assert page.evaluate("window.stepsShown") == [f"Step {step} of 8" for step in range(9)] + ["Final pass"]
    page.keyboard.press("Escape")
    expect(page.locator("[aria-label^='Samples of']").first).to_be_focused()


def test_markup_stays_text_in_every_view_and_in_the_export(page):
    def is_text():
        assert MARKUP in page.locator("body").text_content()
        assert page.locator("img[src=x], .chart a, [href^='javascript' i], main script").count() == 0

    for view in ("pareto", "stochasticity", "compute"):
        page.visit(view, MARKUP)
        assert f"p {MARKUP}" in page.locator(".legendtext").all_text_contents()
        is_text()
    page.visit("pareto", MARKUP)
    page.locator(".chart .trace .point").first.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(MARKUP)
    page.visit("leaderboard", MARKUP)
    with saved(page, "#export").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    inert = "'" + MARKUP.replace(";@", ";'@")
    assert {(row["model"], row["evaluator"], row["tier"]) for row in rows} == {(inert, inert, "self-evaluated")}
    page.locator(".origin a").first.press("Enter")
    expect(page.locator(".model h2")).to_have_text(MARKUP)
    is_text()


def test_a_submission_has_the_tier_of_its_evidence_and_only_web_links(page):
    page.visit("leaderboard", "markov")
    origins = page.locator(".origin").all_text_contents()
    assert {tuple(text.split()[1:3]) for text in origins} == {("verified", "checked"), ("self-evaluated", "claimed")}
    page.locator("#tier").select_option("verified")
    assert set(page.locator("tbody .tier").all_text_contents()) == {"verified"}
    page.locator("#view-models").press("Enter")
    page.locator(".tiles a", has_text="markov").first.press("Enter")
    for text in (MARKUP, sites.SCRIPT_LINK, "8 of its 80 samples were generated again", "care-eval run --model markov"):
        expect(page.locator("main")).to_contain_text(text)
    links = page.locator("main a:not([href^='#'])").evaluate_all("links => links.map(link => link.href)")
    assert links == [sites.WEB_LINK]


def test_the_submit_form_writes_a_config_for_the_chosen_board(page):
    page.visit("submit")
    page.locator("#skip").press("Enter")
    tab_to(page, "#submitter")
    page.keyboard.type('A "quoted" [1, 2]')
    tab_to(page, "#join")
    page.keyboard.press("ArrowDown")
    config = read_model_config(saved(page, "#save-config"))
    (task,), scorers = config.evaluation.tasks, (config.evaluation.evaluator, config.evaluation.featurizer)
    assert (task.name, task.prefix_tokens, task.generate_tokens, task.samples) == ("sotu_prefix", 10, 16, 108)
    assert (scorers, config.submission_metadata.submitter) == (("distilgpt2",) * 2, 'A "quoted" [1, 2]')
    page.locator(".code button").first.press("Enter")
    assert '"checkpoint_id"' in page.evaluate("String(getSelection())")


def test_the_figures_have_previews_and_their_files(page, site):
    page.visit("figures")
    page.wait_for_function("() => [...document.images].filter(image => image.naturalWidth > 900).length === 2")
    links = page.locator("main a").evaluate_all("links => links.map(link => link.href)")
    assert len(links) > 20
    assert [link for link in links if not Path(url2pathname(urlparse(link).path)).is_file()] == []
