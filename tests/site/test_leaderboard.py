"""The answer that the site opens on, its ranking and its export, against the study's own tables."""

import math

import pytest
from playwright.sync_api import expect
from support import sites
from support.browser import at_both_widths, exported, in_both_browsers, rows_of, saved, tab_to
from support.sites import MARKUP

import care_eval
from care_eval.analysis.comparison import conclusions_table
from care_eval.analysis.contrasts import compute_matched_table
from care_eval.analysis.paired import BY_SEED
from care_eval.site.sources import study_source

pytestmark = pytest.mark.xdist_group("browser")


def strategy_of(row):
    return row["Strategy and model"].split()[0]


def verdict_of(row):
    return next(text for head, text in row.items() if head.startswith("Verdict in"))


@pytest.fixture(scope="module")
def concluded(site):
    source = study_source(site.folder / "results/roberta")
    return conclusions_table(source.cells, source.errors).query("unmask_temp == 0.25 and budget == 16")


@in_both_browsers
def test_it_opens_on_the_conclusions_at_equal_compute_of_a_named_study(page, site, concluded):
    page.visit("leaderboard")
    answer = page.locator(".finding")
    expect(answer).to_be_in_viewport(ratio=1)
    expect(answer).to_contain_text("Study roberta, model roberta-base, at a budget of 16 passes")
    assert dict(concluded[["strategy", "conclusion"]].to_numpy()) == {"random": "worse", "high_entropy": "open"}
    expect(answer.locator("h2")).to_have_text(["Worse than the baseline: random", "Still open: high_entropy"])
    expect(answer.locator(".sentence")).to_have_text(list(concluded["sentence"]))
    expect(answer.locator(".loss, .gain")).to_have_text(["perplexity (138 against 82)"])
    expect(page.locator(".asked")).to_contain_text("correction runs over the whole study")
    assert page.locator("#board option:checked").text_content().startswith("roberta · roberta-base · sotu_prefix")
    assert [row["NFE"] for row in rows_of(page, "Leaderboard")[1:]] == ["15", "16", "16"]
    assert page.locator(".warning").count() == 0
    curves = page.locator(".curves .chart").evaluate("chart => chart.data")
    means = site.table("cells").query("unmask_temp == 0.25").groupby(["strategy", "steps"])[["nfe", "mauve", "ppl"]]
    assert len(curves) == 2 * 5
    for curve in curves:
        own = means.mean().loc[curve["name"]]
        assert curve["x"] + curve["y"] == pytest.approx(
            [*own["nfe"], *own[{"y": "mauve", "y2": "ppl"}[curve["yaxis"]]]]
        )
    for name, meaning in {"NFE": "forward passes", "unmask_temp": "randomness", "MAUVE": "human text"}.items():
        expect(page.locator(".asked")).to_contain_text(meaning)
        page.get_by_role("button", name=f"Explain {name}").first.click()
        expect(page.locator(".tip")).to_contain_text(meaning)
        expect(page.locator(".tip")).to_be_in_viewport(ratio=1)
        page.keyboard.press("Escape")
        expect(page.locator(".tip")).to_have_count(0)


def test_every_metric_has_its_verdicts_within_a_budget_as_compare_gives_them(page, site):
    study = care_eval.load(site.folder / "results/roberta")
    for metric in ("ppl", "self_bleu", "distinct_3"):
        page.visit("leaderboard", further=f"metric={metric}")
        shown = {strategy_of(row): verdict_of(row) for row in rows_of(page, "Leaderboard")[1:]}
        # The baseline against both others at both temperatures is the same family of tests.
        tests = study.compare("none", "random", "high_entropy", metric=[metric], nfe=16).query("a_unmask_temp == 0.25")
        mirrored = {"win": "loss", "loss": "win", "inconclusive": "inconclusive"}
        assert len(tests) == 2
        for test in tests.itertuples():
            p = "< 0.001" if test.p_holm < 0.001 else f"{test.p_holm:.3f}"
            assert shown[test.b].startswith(f"{mirrored[test.verdict]}Holm's p {p} by document")
    page.visit("leaderboard", further="metric=acceptance")
    assert "Accepted is not tested" in map(verdict_of, rows_of(page, "Leaderboard"))


def test_no_metric_changes_the_answer_or_the_ranks_and_a_conclusion_stands_before_each_verdict(page, concluded):
    words = dict(concluded[["strategy", "conclusion"]].to_numpy())
    answers, ranks = set(), set()
    for metric in ("mauve", "ppl", "distinct_3"):
        page.visit("leaderboard", further=f"metric={metric}")
        answers.add(page.locator(".answer").text_content())
        ranks.add(frozenset((row["strategy"], row["rank"], row["ranked_by"]) for row in exported(page)))
    assert (len(answers), len(ranks)) == (1, 1)
    for view, table in (("leaderboard", "Leaderboard"), ("compute", "What each strategy affords")):
        page.visit(view)
        rows = [row for row in rows_of(page, table) if "Holm's p" in verdict_of(row)]
        heads = list(rows[0])
        assert heads.index("Conclusion") < heads.index("Verdict in MAUVE alone")
        assert {row["Conclusion"] for row in rows} == set(words.values())
        assert "#" not in heads


def test_a_gain_that_the_baseline_gets_at_another_temperature_is_named_in_the_answer(page):
    page.visit("leaderboard", further="temp=0")
    group = page.locator(".concluded", has_text="A trade-off, and no win: random")
    expect(group.locator(".sentence")).to_contain_text("random trades perplexity (")
    expect(group.locator(".loss").first).to_have_text("perplexity (35 against 15)")
    expect(group.locator(".gain").first).to_have_text("Distinct-3 (0.982 against 0.958)")
    # In this study the other temperature costs the baseline its perplexity, so a free gain must be made up.
    expect(group.locator(".warning")).to_have_count(0)
    name_it = """at => [...ENTRIES.values()].flatMap(entry => Object.values(entry.standings))
        .flatMap(({conclusions}) => conclusions).forEach(concluded => concluded.free_at = at)"""
    page.evaluate(name_it, "unmask_temp 0.25")
    page.visit("leaderboard", further="temp=0")
    warnings = group.locator(".warning").all_text_contents()
    page.evaluate(name_it, None)
    assert "does not fully hold against none at unmask_temp 0.25" in warnings[0]


def test_equal_steps_give_no_answer_where_they_cost_more(page):
    page.visit("leaderboard", further="level=16 steps")
    answer = page.locator(".finding")
    expect(answer.locator(".warning")).to_contain_text("Not at equal compute: high_entropy")
    expect(answer).to_contain_text("At 29 against 16 passes and unmask_temp 0.25, high_entropy ")
    expect(answer.locator("h2"), "17 passes are within one of 16").to_have_text("Worse than the baseline: random")
    shown = {strategy_of(row): row["Conclusion"] for row in rows_of(page, "Leaderboard")[1:]}
    assert ("unequal compute" in shown["high_entropy"], "unequal compute" in shown["random"]) == (True, False)
    page.visit("leaderboard", further="level=8 steps")
    expect(answer.locator(".sentence", has_text="high_entropy")).to_contain_text("At 15 against 16 passes")
    page.visit("leaderboard", "marked")
    expect(page.locator(".finding h2")).to_have_text("No answer at equal compute")


def test_it_opens_on_a_budget_that_the_baseline_spends_and_each_budget_has_just_its_studys_conclusions(page, site):
    source = study_source(site.folder / "dial")
    table = conclusions_table(source.cells, source.errors)
    assert table.query("budget == 2").set_index("strategy")["conclusion"]["high_entropy:block=12"] == "void"
    page.visit("leaderboard", "dial")
    expect(page.locator("#level")).to_have_value("NFE 6")
    of_the_rest = "() => fairestLevel(pickBoard().entries.filter(entry => !entry.levels.includes('NFE 6')))"
    assert page.evaluate(of_the_rest) == "NFE 2", "more strategies have a conclusion at 16, against a baseline at 12"
    expect(page.locator(".asked b")).to_have_text("none:block=12")
    for budget in (2, 6, 16):
        page.locator("#level").select_option(f"NFE {budget}")
        shown = page.locator(".sentence").all_text_contents()
        assert sorted(shown) == sorted(table.query("budget == @budget")["sentence"])
    expect(page.locator(".card .warning").last).to_contain_text("Cannot spend all of the budget: none:block=12")


def test_a_result_of_a_searched_dial_shows_the_value_found_and_has_no_estimate_of_steps(page, site):
    matched = compute_matched_table(site.dial.cells(), BY_SEED)
    (found,) = matched.query("budget == 6")["dial"].dropna()
    page.visit("leaderboard", "dial", "level=NFE 6")
    assert [row["dial"] for row in exported(page) if row["dial"]] == [found]
    page.visit("compute", "dial", "budget=8")
    (counted,) = (row for row in rows_of(page, "Counted passes") if found in row["Strategy and model"])
    assert "saturated" not in counted["NFE"]
    afforded = rows_of(page, "What each strategy affords")[-1]
    assert (afforded["Steps"], afforded["Estimate"]) == (f"12{found}", "\N{EN DASH}")


def test_a_curve_with_capped_steps_is_dashed_and_perplexities_far_apart_get_a_log_axis(page):
    def scale():
        return page.locator(".curves .chart").evaluate("chart => chart.layout.yaxis2.type")

    page.visit("leaderboard", "dial")
    lines = {trace["name"]: trace["line"] for trace in page.locator(".curves .chart").evaluate("chart => chart.data")}
    assert lines["threshold:block=12 with capped steps"] == lines["threshold:block=12"] | {"dash": "dash"}
    assert (lines["threshold:block=12"].get("dash"), scale()) == (None, "log")
    page.visit("leaderboard")
    assert scale() == "linear"


def test_an_answer_names_what_sets_its_board_apart_and_says_if_there_is_no_baseline(page):
    page.visit("leaderboard", "baseless")
    expect(page.locator(".finding > .note").first).to_contain_text("Study baseless, model markov, token_temp 0.5, at")
    expect(page.locator(".finding")).to_contain_text("No baseline was run. The baseline is none")


def test_the_export_of_a_tuned_result_has_the_token_temp_that_was_chosen(page, site):
    tune = """([id, tuned]) => SITE.boards.find(board => board.id === id).entries.forEach(entry => {
        Object.assign(entry, tuned);
    })"""
    page.evaluate(tune, [site.boards["dial"], {"trials": 4, "token_temp": 0.85}])
    try:
        page.visit("leaderboard", "dial")
        assert {row["token_temp"] for row in exported(page)[1:]} == {"0.85"}
        assert saved(page, "#export").suggested_filename.endswith("-tuned-mauve.csv")
    finally:
        page.evaluate(tune, [site.boards["dial"], {"trials": None, "token_temp": None}])


def test_it_sorts_filters_and_changes_temperature_by_keyboard(page, site):
    def expected(temperature, metric, decimals, rising):
        cells = site.table("cells").query("unmask_temp == @temperature")
        means = cells.groupby(["strategy", "steps"])[metric].mean().sort_values(ascending=rising)
        alone = site.table("by_document").query("a_unmask_temp == @temperature and b.isna()")
        errors = alone.set_index(["a", "a_steps"])[f"{metric}_se"]
        return [f"{mean:.{decimals}f} ± {errors[cell]:.{decimals}f}" for cell, mean in means.items()]

    def shown(column):
        return [row[column] for row in rows_of(page, "Leaderboard")[1:]]

    page.visit("leaderboard", further="level=any")
    human, best, *_ = rows_of(page, "Leaderboard")
    seeds = site.table("cells").groupby("seed")["mauve_human"].mean()
    reach = 4.3027 * seeds.std() / math.sqrt(3)
    assert human["95% interval"] == f"{seeds.mean() - reach:.3f} to {seeds.mean() + reach:.3f}"
    assert "self-evaluated" in best["Strategy and model"]
    assert shown("MAUVE") == expected(0.25, "mauve", 3, rising=False)

    page.locator("#skip").press("Enter")
    tab_to(page, "[name=temp]")
    page.keyboard.press("ArrowLeft")
    assert shown("MAUVE") == expected(0, "mauve", 3, rising=False)
    tab_to(page, "#sort-ppl")
    page.keyboard.press("Enter")
    assert shown("Perplexity") == expected(0, "ppl", 1, rising=True)
    page.keyboard.press("Enter")
    assert shown("Perplexity") == expected(0, "ppl", 1, rising=False)
    tab_to(page, "#sort-nfe", "Shift+Tab")
    page.keyboard.press("Space")
    assert shown("NFE") == ["8", "9", "12", "15", "16", "16", "17", "29"]

    tab_to(page, "#search", "Shift+Tab")
    page.keyboard.type("random")
    assert shown("NFE") == ["9", "16", "17"]
    tab_to(page, "#level", "Shift+Tab")
    page.keyboard.press("ArrowUp")
    (matched,) = site.table("compute_matched").query("strategy == 'random' and unmask_temp == 0").itertuples()
    page.locator("#sort-mauve").press("Enter")
    open_question = f"by document; the gap may matter; {matched.more_samples:,.0f} more samples would settle it"
    assert shown("Verdict in MAUVE alone") == [f"{matched.verdict}Holm's p {matched.p_holm:.3f} {open_question}"]
    page.reload()
    assert shown("NFE") == ["16"], "the address holds what was chosen"
    page.locator("#search").fill("nobody")
    expect(page.locator(".empty")).to_contain_text("leave out all 3 results")
    page.get_by_role("button", name="Clear them").click()
    assert len(shown("NFE")) == 3


@pytest.mark.parametrize("browser_name", ["chromium", "firefox"])
def test_the_export_has_ranks_conclusions_verdicts_the_human_row_and_the_warning(page, site, concluded):
    page.visit("leaderboard")
    human, *rows = exported(page)
    matched = site.table("compute_matched").query("unmask_temp == 0.25").sort_values("mauve", ascending=False)
    assert (human["strategy"], human["rank"], float(human["mauve"]) > 0.9) == ("human", "", True)
    assert [(row["rank"], row["strategy"], row["mauve_verdict"], row["warning"]) for row in rows] == [
        (str(rank), row.strategy, row.verdict, "")
        for rank, row in enumerate(matched.fillna({"verdict": ""}).itertuples(), 1)
    ]
    for name in ("p", "p_holm", "gap"):
        assert [float(row[f"mauve_{name}"] or "nan") for row in rows] == pytest.approx(list(matched[name]), nan_ok=True)
    assert {(row["conclusion"], row["sentence"], row["mauve_gap_of"]) for row in rows if row["conclusion"]} == {
        (row.conclusion, row.sentence, f"none minus {row.strategy}") for row in concluded.itertuples()
    }
    leads = {row["strategy"]: [float(row[f"{name}_lead"] or 0) for name in ("mauve", "ppl")] for row in rows}
    means = matched.set_index("strategy")[["mauve", "ppl"]]
    assert leads["random"] == pytest.approx(list((means.loc["random"] - means.loc["none"]) * [1, -1]))
    assert list(human).index("conclusion") < list(human).index("mauve_verdict")
    assert {row["ppl_verdict"] for row in rows} == {"", "inconclusive", "loss"}
    name = "roberta-sotu_prefix-leaderboard-NFE-16-temp-0.25-mauve.csv"
    assert saved(page, "#export").suggested_filename == name
    page.visit("leaderboard", further="level=any")
    (warning,) = {row["warning"] for row in exported(page)}
    assert warning == page.locator(".card .warning").text_content()
    assert "They spend 8 to 29 passes" in warning
    page.visit("leaderboard", "marked")
    inert = "'" + MARKUP.replace(";@", ";'@")
    assert {(row["model"], row["evaluator"]) for row in exported(page)[1:]} == {(inert, inert)}


@at_both_widths
def test_three_models_of_both_tiers_share_a_board_and_each_has_its_own_answer(page, site):
    assert site.boards["nets"] == site.boards["lab-a"] == site.boards["lab-b"]
    page.visit("leaderboard", "nets")
    assert page.locator("#board option:checked").text_content().startswith("nets, lab-a, lab-b · first net, second@")
    # Their baselines and lab-b's random were run by steps, and spend the study's budget.
    expect(page.locator(".finding > .note:first-child > b:first-child")).to_have_text(["nets", "lab-a", "lab-b"])
    expect(page.locator(".finding").last).to_contain_text("At 9 against 8 passes")
    page.locator("#level").select_option("8 steps")
    expect(page.locator(".answer")).to_contain_text("unmask_temp 0.25: first net (nets).")
    page.get_by_role("link", name="Show all results").click()
    expect(page.locator("#level")).to_have_value("any")
    expect(page.locator(".finding > .note:first-child > b:first-child")).to_have_text(["nets", "lab-a", "lab-b"])
    rows = exported(page)[1:]
    origins = {(row["source"], row["model"].partition("@")[0], row["tier"]) for row in rows}
    own = "self-evaluated"
    assert origins == {("nets", "first net", own), ("lab-a", "second", "verified"), ("lab-b", "third", own)}
    means = [float(row["mauve"]) for row in rows]
    assert [int(row["rank"]) for row in rows] == [1 + sum(other > mean for other in means) for mean in means]
    assert "A pass of one model may cost more" in rows[0]["warning"]
    page.locator("#level").select_option("8 steps")
    expect(page.locator(".finding > .note:first-child > b:first-child")).to_have_text(["lab-a", "lab-b"])
    expect(page.locator(".finding h2").first).to_have_text("No answer at equal compute")
    page.locator("#tier").select_option("verified")
    assert set(page.locator("tbody .tier, .finding .tier").all_text_contents()) == {"verified"}
    page.visit("leaderboard", "CaRE paper")
    expect(page.locator(".answer h2")).to_have_text("No conclusion")
    assert {row["tier"] for row in exported(page)} == {"paper-reported"}


def test_a_budget_of_flops_ranks_and_equalizes_in_flops(page, site):
    matched = compute_matched_table(site.nets.cells(), BY_SEED).query("budget == @sites.FLOPS").set_index("strategy")
    page.visit("leaderboard", "nets", "level=6e6 FLOPs")
    expect(page.locator(".finding")).to_contain_text("at a budget of 6e6 FLOPs")
    shown = {strategy_of(row): float(row["FLOPs"]) for row in rows_of(page, "Leaderboard")[1:]}
    assert shown == pytest.approx(matched["flops"].to_dict(), rel=0.005)
    page.locator("#view-compute").click()
    expect(page.locator("#budget-typed")).to_have_value("6e6")
    rows = rows_of(page, "What each strategy affords")
    assert [(float(row["Steps"]), row["Status"]) for row in rows] == list(
        zip(matched["steps"], matched["status"], strict=True)
    )
    assert "Holm's p" in verdict_of(rows[1])
    page.get_by_label("Passes", exact=True).check()
    expect(page.locator("#budget-typed")).to_have_value("9")


def test_a_submission_has_the_tier_of_its_evidence_and_only_web_links(page):
    page.visit("leaderboard", "checked")
    origins = page.locator(".origin").all_text_contents()
    assert {tuple(text.split()[1:3]) for text in origins} == {("verified", "checked"), ("self-evaluated", "claimed")}
    page.locator("#view-models").press("Enter")
    page.locator(".tiles a", has_text="markov").first.press("Enter")
    for text in (MARKUP, sites.SCRIPT_LINK, "8 of its 80 samples were generated again", "care-eval run --model markov"):
        expect(page.locator("main")).to_contain_text(text)
    links = page.locator("main a:not([href^='#'])").evaluate_all("links => links.map(link => link.href)")
    assert links == [sites.WEB_LINK]
