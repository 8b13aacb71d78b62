"""Moving about the site: addresses, history, charts, the reader and downloads."""

from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from playwright.sync_api import expect
from support.browser import at_both_widths, drawn, enter, go_by, in_both_browsers, open_tab, rows_of, saved, tab_to
from support.sites import MARKUP

from care_eval.analysis.comparison import CONCLUSION_COLUMNS, with_conclusions
from care_eval.models.chain import Chain
from care_eval.site.sources import study_source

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
CUT_OFF = """() => [...document.querySelectorAll("button, select, input, .badge")].filter(each => {
    const {left, right, width} = each.getBoundingClientRect();
    return width && each.checkVisibility() && (left < 0 || right > innerWidth);
}).map(each => each.outerHTML)"""


@in_both_browsers
def test_the_keyboard_reaches_every_view_and_no_button_or_verdict_is_off_the_screen(page, screen):
    page.visit("figures")
    page.locator("#skip").focus()
    for tab in TABS:
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text(tab)
        drawn(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= screen["width"], tab
        assert (page.locator("main .tier").count() > 0, page.evaluate(CUT_OFF)) == (True, []), tab


def test_every_board_draws_at_every_compute_and_an_empty_part_says_why(page):
    each_board = """views => SITE.boards.flatMap(({id, entries}) => views.flatMap(view => {
        const levels = levelsOf(entries).map(level => ({level}));
        const varied = view === "pareto" ? [] : [...levels, {metric: metricsOf(entries).at(-1).name}];
        return [{}, ...varied].map(choices => {
            history.replaceState(null, "", `#${view}?${new URLSearchParams({board: id, ...choices})}`);
            follow();
            const content = "tbody tr, .chart, .empty, .finding, h2 + p";
            const bare = [...main.querySelectorAll(".card")].filter(card => !card.querySelector(content));
            return [location.hash, main.textContent + bare.map(() => "undefined")];
        });
    }))"""
    texts = dict(page.evaluate(each_board, ["pareto", "stochasticity", "compute", "leaderboard"]))
    assert len(texts) > 4 * 16
    assert [
        at for at, text in texts.items() if any(word in text for word in ("NaN", "undefined", "null", "[obj"))
    ] == []
    page.visit("stochasticity", "checked")
    expect(page.locator("main")).to_contain_text("only unmask_temp 0.25 was run")
    expect(page.locator(".empty")).to_have_text(
        "Only a study has an analysis of variance, and these are a submission's."
    )
    page.visit("compute", "CaRE paper")
    expect(page.locator("main")).to_contain_text("No passes were counted")


@in_both_browsers
def test_back_and_forward_go_through_choices_views_the_reader_and_its_samples(page):
    page.visit("leaderboard", "marked")
    page.locator("#metric").select_option("ppl")
    open_tab(page, "Compute audit")
    page.get_by_role("button", name="Samples of").last.click()
    page.locator("[name=seed]").last.check()
    page.get_by_role("button", name="Replay prompt").nth(2).click()
    third = page.locator(".stage h3").text_content()
    page.get_by_role("button", name="Next ▶").click()
    assert page.evaluate(CUT_OFF) == []
    page.reload()
    expect(page.locator(".stage h3")).to_have_text(third)
    expect(page.locator(".player output")).to_contain_text("Step 1 of 8")
    go_by(page, -1)
    expect(page.locator(".stage h3")).not_to_have_text(third)
    expect(page.locator("[name=seed]:checked")).to_have_value("43")
    go_by(page, -1)
    expect(page.locator("[name=seed]:checked")).to_have_value("42")
    go_by(page, -1)
    expect(page.locator("#reader")).to_be_hidden()
    expect(page.locator("h1")).to_have_text("Compute audit")
    go_by(page, 1)
    expect(page.locator("#reader .sample").first).to_be_attached()
    go_by(page, -1)
    go_by(page, -1)
    expect(page.locator("h1")).to_have_text("Leaderboard")
    expect(page.locator("#metric")).to_have_value("ppl")
    go_by(page, -1)
    expect(page.locator("#metric")).to_have_value("mauve")


@at_both_widths
def test_a_change_of_tab_keeps_the_budget_the_metric_and_what_was_typed(page):
    page.visit("submit")
    page.locator("#submitter").fill("A & B?")
    open_tab(page, "Compute audit")
    page.locator("#metric").select_option("ppl")
    page.locator("#budget-typed").fill("20")
    for tab in ("Figures", "Leaderboard", "Models", "Submit"):
        open_tab(page, tab)
    expect(page.locator("#submitter")).to_have_value("A & B?")
    open_tab(page, "Compute audit")
    assert [page.locator(name).input_value() for name in ("#budget-typed", "#metric")] == ["20", "ppl"]
    page.locator("#board").select_option(index=0)
    assert page.locator("[role=alert]").count() == 0
    open_tab(page, "Submit")
    expect(page.locator("#submitter")).to_have_value("A & B?")


@in_both_browsers
def test_back_undoes_what_was_typed_or_dragged_and_a_name_can_be_typed_in_a_list(page):
    def undone(field):
        go_by(page, -1)
        return page.locator(field).input_value()

    page.visit("compute")
    for budget in ("20", "25"):
        enter(page, "#budget-typed", budget)
    page.locator("#budget").press("Home")
    assert [undone("#budget-typed") for _ in range(3)] == ["25", "20", "16"]
    page.visit("leaderboard")
    page.locator("#search").press_sequentially("rand")
    assert undone("#search") == ""
    # The second letter alone would lead to Remasks.
    page.locator("#metric").press_sequentially("per")
    expect(page.locator("th[aria-sort]")).to_contain_text("Perplexity")
    assert undone("#metric") == "mauve"
    page.evaluate("scrollTo(0, 300)")
    page.locator("#view-models").evaluate("link => link.click()")
    go_by(page, -1)
    page.wait_for_function("() => Math.abs(scrollY - 300) < 1")


def test_a_name_typed_in_a_list_holds_when_tab_or_a_click_leaves_it_and_back_undoes_it(page, site):
    page.visit("leaderboard")
    page.locator("#board").press_sequentially("dia")
    page.keyboard.press("Tab")
    expect(page.locator(".finding")).to_contain_text("Study dial")
    expect(page.get_by_role("button", name="Explain Compute")).to_be_focused()
    go_by(page, -1)
    expect(page.locator(".finding")).to_contain_text("Study roberta")
    page.locator("#board").press_sequentially("dia")
    page.locator("#view-compute").click(delay=50)
    expect(page.locator("h1")).to_have_text("Compute audit")
    expect(page.locator("#board")).to_have_value(site.boards["dial"])


def test_an_address_names_the_study_in_sight_and_nothing_of_another_view(page, site):
    page.go("leaderboard")
    first, link = page.locator(".finding").first.text_content(), urlparse(page.url).fragment
    # The next build has another study in front.
    page.evaluate("() => { SITE.boards.reverse(); }")
    try:
        page.go(link)
        assert page.locator(".finding").first.text_content() == first
    finally:
        page.evaluate("() => { SITE.boards.reverse(); }")
    page.locator("#search").fill("random")
    open_tab(page, "Protocol")
    page.reload()
    assert urlparse(page.url).fragment == "protocol"
    open_tab(page, "Leaderboard")
    expect(page.locator("#search")).to_have_value("random")


def test_what_the_address_names_in_vain_is_said(page):
    mistakes = {
        "leaderbord": "There is no page “leaderbord” here, so this shows the leaderboard.",
        "leaderboard?board=gone": "There is no board “gone” here, so this shows ",
        "leaderboard?level=NFE 17": "There is no compute “NFE 17” here, so this shows a budget of ",
        "leaderboard?metirc=ppl": "There is no choice “metirc” here.",
        "leaderboard?entry=gone": "There is no result “gone” here.",
        "compute?budget=many": "There is no budget “many” here, so this shows ",
        "models?page=gone": "There is no model “gone” here.",
    }
    for address, said in mistakes.items():
        page.go(address)
        expect(page.get_by_role("alert")).to_contain_text(said)
    page.visit("leaderboard", "marked")
    page.get_by_role("button", name="Samples of").first.click()
    page.go(f"{urlparse(page.url).fragment}&sample=999")
    expect(page.locator("#reader [role=alert]")).to_have_text("There is no sample “999” here.")


def test_the_pareto_front_follows_the_temperature_and_a_point_opens_its_entry(page, site):
    page.visit("pareto")
    for query in ("unmask_temp >= 0", "unmask_temp == 0", "unmask_temp == 0.25"):
        means = site.table("cells").query(query).groupby(["strategy", "steps", "unmask_temp"])[["ppl", "mauve"]].mean()
        rising = means.sort_values("ppl")
        front = rising[rising["mauve"] == rising["mauve"].cummax()]
        drawn(page)
        assert page.locator(".chart").evaluate("chart => chart.data[0].x") == pytest.approx(front["ppl"].tolist())
        assert [bool(row["Front"]) for row in rows_of(page, "The points")].count(True) == len(front)
        *names, _credit = page.locator(".annotation-text").all_text_contents()
        assert {name.split()[0] for name in names} == set(front.index.get_level_values("strategy"))
        page.locator("[name=temp]:checked").press("ArrowRight")
    drawn(page)
    chart = saved(page, ".save")
    assert chart.suggested_filename == "roberta-sotu_prefix-MAUVE-against-perplexity.svg"
    assert "roberta, self-evaluated" in chart.path().read_text()
    page.locator(".chart .trace .point").last.click(force=True)
    expect(page.locator("#reader")).to_contain_text("built without these samples")
    assert page.get_by_role("button", name="Samples of").count() == 0, "no button promises them"


@at_both_widths
def test_the_log_axis_writes_whole_numbers_and_zoom_keeps_points_in_view(page):
    def axis():
        return page.locator(".chart").evaluate("chart => chart.layout.xaxis.range.map(end => 10 ** end)")

    page.visit("pareto", further="scale=log")
    low, high = axis()
    ticks = [float(tick) for tick in page.locator(".xtick text").all_text_contents()]
    assert (len(ticks) > 2, ticks == sorted(ticks), low <= ticks[0] < 100 < ticks[-1] <= high) == (True,) * 3
    for _ in range(3):
        page.get_by_role("button", name="Zoom in").click()
    near, far = axis()
    assert far / near == pytest.approx((high / low) ** (1 / 8))
    assert any(near < x < far for x in page.locator(".chart").evaluate("chart => chart.data.flatMap(({x}) => x)"))
    page.get_by_role("button", name="Show all").click()
    assert axis() == pytest.approx([low, high], rel=0.02)


def test_the_stochasticity_lab_shows_the_studys_own_gaps_at_the_chosen_compute(page, site):
    def gaps():
        rows = rows_of(page, "Leads over the baseline")
        return {row["Strategy"]: row["Lead at unmask_temp 0.25"].replace("−", "-") for row in rows}

    def expected(table, label, sign, digits):
        return {
            row.strategy: f"{row.conclusion}{row.verdict} in {label}{sign * row.gap:.{digits}f} ± {row.se:.{digits}f}"
            for row in with_conclusions(
                table.drop(columns=CONCLUSION_COLUMNS, errors="ignore"), source.cells, source.errors
            ).itertuples()
        }

    source = study_source(site.folder / "results/roberta")

    page.visit("leaderboard", further="metric=ppl")
    page.locator("#level").select_option("8 steps")
    open_tab(page, "Stochasticity lab")
    contrasts = site.table("contrasts").query("metric == 'ppl' and unmask_temp == 0.25 and steps == 8")
    assert gaps() == expected(contrasts, "Perplexity", 1, 1)
    anova = site.table("anova").query("metric == 'ppl' and grid == 'sweep'").dropna(subset="eta2")
    shares = {row["Effect"]: row["Share of all variance (η²)"] for row in rows_of(page, "Effect sizes")}
    assert shares == {row.effect: f"{row.eta2:.1%}" for row in anova.itertuples()}
    assert page.locator("#grid option:checked").text_content().startswith("The runs over strategy, unmask_temp and")
    page.locator("#level").select_option("NFE 16")
    page.locator("#metric").select_option("mauve")
    matched = site.table("compute_matched").query("unmask_temp == 0.25").dropna(subset="gap")
    assert gaps() == expected(matched, "MAUVE", -1, 3)
    at_quarter = rows_of(page, "Standings at this temperature")
    page.locator("[name=temp]:checked").press("ArrowLeft")
    expect(page.get_by_role("heading", name="At unmask_temp 0", exact=True)).to_be_visible()
    assert rows_of(page, "Standings at this temperature") != at_quarter


@in_both_browsers
def test_the_equalizer_shows_the_counted_runs_within_a_dragged_or_typed_budget(page):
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
    expect(page.locator("#budget-typed")).to_have_value("29")
    assert afforded() == [("16", "16", "under budget"), ("16", "17", "under budget"), ("16", "29", "matched")]
    assert rows_of(page, "What each strategy affords")[-1]["Status"] == "saturated", "the twin of a matched run"
    enter(page, "#budget-typed", "1000")
    assert afforded()[2] == ("16", "29", "under budget")
    page.visit("compute", "marked")
    for budget, said in {"1,5": "Write a whole number", "3e14": "stands for FLOPs, and these runs have none"}.items():
        enter(page, "#budget-typed", budget)
        expect(page.locator("#budget-typed-fault")).to_contain_text(said)


@in_both_browsers
def test_samples_and_their_replay_are_those_of_the_store(page, site):
    page.visit("leaderboard", "marked", "sort=nfe&reversed=")
    page.locator("#skip").press("Enter")
    tab_to(page, "[aria-label^='Samples of']")
    page.keyboard.press("Enter")
    tab_to(page, "[name=seed]")
    page.keyboard.press("ArrowRight")
    stored = site.marked.samples().query("strategy == 'high_entropy' and seed == 43")
    expect(page.locator(".sample mark")).to_have_text(stored["text"].tolist())
    assert page.locator(".sample details .passage").count() == len(stored)
    expect(page.locator(".sample").last).to_contain_text("No replay: steps were stored for only 10 samples")

    first, tokens = stored.iloc[0], page.locator(".canvas .token")
    words = Chain.load(*site.marked.store.root.glob("chains/*")).words
    shown, remasks = [""] * 12, []
    for step, line in enumerate([*first["trace"], "#" * 12]):
        page.get_by_role("button", name="Next ▶").click()
        states = tokens.evaluate_all("tokens => tokens.map(token => token.dataset.state)")
        assert "".join(".#"[state in ("fresh", "kept", "draft")] for state in states) == line
        shown = [word * (state != "masked") for word, state in zip(shown, states, strict=True)]
        events = [event for event in first["events"] if event["step"] == step]
        for event in events:
            shown[event["position"]] = words[event["token"]]
        taken = sorted((event["position"], words[event["token"]]) for event in events if event["action"] == "remask")
        remasks += [step + 1] * len(taken)
        assert tokens.all_text_contents() == shown
        assert page.locator(".taken li").all_text_contents() == [f"{word} at {place + 1}" for place, word in taken]
        expect(page.locator(".player output")).to_contain_text(f", {len(remasks)} so far")
    assert len(remasks) == first["remasks"] > 0
    assert tokens.all_text_contents() == first["text"].split()
    page.get_by_role("button", name="◀ Previous").click()
    expect(page.locator(".player output")).to_contain_text("Step 8 of 8")
    page.locator("#replay-step").press("Home")
    page.get_by_role("button", name="Next remask").click()
    expect(page.locator("#replay-step")).to_have_value(str(remasks[0]))
    colourless = """tokens => tokens.map(token => {
        const style = getComputedStyle(token);
        return [style.backgroundImage !== "none", style.textDecorationLine, style.outlineStyle].join();
    })"""
    assert len(set(page.locator(".key .token").evaluate_all(colourless))) == 6
    page.keyboard.press("Escape")
    expect(page.locator("[aria-label^='Samples of']").first).to_be_focused()
    page.wait_for_function("() => !location.hash.includes('entry')")


def test_play_goes_through_every_step_and_a_replacement_shows_both_tokens(page):
    # Position 0 is filled, replaced twice within the second step, and kept.
    sample = {"prompt_id": 0, "prefix": "", "length": 2, "flips": [[0], [0, 0, 0, 0], [1]], "has_events": True}
    play = """sample => new Promise(done => {
        const stage = main.appendChild(h("div", replay(sample, 3)));
        const [status, toggle, seen] = [stage.querySelector("output"), stage.querySelector("button"), []];
        new MutationObserver(() => {
            const taken = [...stage.querySelectorAll(".taken li")].map(item => item.textContent);
            seen.push([status.textContent.split(":")[0], ...taken]);
            if (toggle.textContent === "Play") done(seen);
        }).observe(status, {childList: true});
        toggle.click();
    })"""
    page.go("protocol")
    seen = page.evaluate(play, sample | {"drafts": ["a", "b"], "tokens": ["c", "d"]})
    assert seen == [["Step 0 of 3"], ["Step 1 of 3"], ["Step 2 of 3", "a → b at 1", "b → c at 1"], ["Step 3 of 3"]]


def test_markup_stays_text_in_every_view(page):
    def is_text():
        assert MARKUP in page.locator("body").text_content()
        assert page.locator("img[src=x], .chart a, [href^='javascript' i], main script").count() == 0

    for view in ("pareto", "stochasticity", "compute"):
        page.visit(view, "marked")
        assert f"p {MARKUP}" in page.locator(".legendtext").all_text_contents()
        is_text()
    page.visit("pareto", "marked")
    page.locator(".chart .trace .point").last.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(MARKUP)
    page.visit("leaderboard", "marked")
    is_text()
    page.locator(".origin a").first.press("Enter")
    expect(page.locator(".model h2")).to_have_text(MARKUP)
    is_text()


@in_both_browsers
def test_figures_and_tables_are_saved_from_disk_under_their_studys_name(page, site):
    page.visit("figures")
    page.wait_for_function("() => [...document.images].some(image => image.naturalWidth > 900)")
    links = page.locator("main a").evaluate_all("links => links.map(link => link.href)")
    assert [Path(url2pathname(urlparse(link).path)).is_file() for link in links] == [True] * 4
    for file in ("figures/roberta/pareto.pdf", "results/roberta/tables/anova.tex", "results/roberta/tables/anova.md"):
        download = saved(page, f"[aria-label='Save {Path(file).name}']")
        assert download.suggested_filename == f"roberta-{Path(file).name}"
        assert download.path().read_bytes() == (site.folder / file).read_bytes()
