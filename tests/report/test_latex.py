"""Tables in LaTeX: they compile, fit, and mark the best."""

import pytest
from support.cells import joined, made_up
from support.latex import overfull
from support.paths import ROOT

from care_eval.analysis.contrasts import compute_matched_table
from care_eval.analysis.main_table import leaders
from care_eval.analysis.paired import BY_SEED
from care_eval.report.latex import escaped
from care_eval.report.look import Look, places_of
from care_eval.report.names import strategy_name
from care_eval.study.strategies import STRATEGIES


@pytest.mark.parametrize("study", ["calibration", "roberta"])
def test_every_committed_table_and_caption_compiles_and_fits(study, tmp_path):
    files = [*(ROOT / "results" / study / "tables").glob("*.tex"), *(ROOT / "figures" / study).glob("*.tex")]
    assert len(files) > 30
    assert overfull(tmp_path, files) == []


def test_text_keeps_its_letters():
    assert escaped("λ-Ω é 掩") == r"$\lambda$-$\Omega$ \'{e} U+63A9"


def test_a_row_that_is_worse_than_another_is_bold_in_no_metric():
    cells = joined(
        made_up("none", 8, 8, [8], mauve=[0.80, 0.90, 0.85], ppl=[30, 31, 32.1]),
        made_up("random", 8, 8, [8], mauve=[0.88, 0.84, 0.86], ppl=[20, 21.1, 22]),
        made_up("margin", 8, 8, [8], mauve=[0.48, 0.45, 0.46], ppl=[40, 41, 42.2]),
        made_up("threshold", 8, 4, [8], mauve=0.99, ppl=1),
    )
    table = compute_matched_table(cells, BY_SEED)
    marks = leaders(table, cells, BY_SEED)
    assert table.loc[marks["mauve"], "strategy"].tolist() == ["random"]
    assert table.loc[marks["ppl"], "strategy"].tolist() == ["random"]


def test_the_best_is_marked_where_answers_have_steps_besides_budgets():
    def marked(strategy, steps, budgets, items):
        scores = {"score": sum(items) / len(items), "item_scores": [items] * 3}
        return made_up(strategy, steps, steps, budgets, task="gsm8k", **scores)

    right, wrong = [1.0] * 19 + [0.0], [0.0] * 20
    cells = joined(marked("none", 4, [], right), marked("none", 8, [8], wrong), marked("random", 8, [8], right))
    assert leaders(compute_matched_table(cells, BY_SEED), cells, BY_SEED)["score"].tolist() == [False, True]


def test_an_authors_name_goes_before_ours_and_keeps_the_settings():
    names = {"mine": "StaleMask (ours)", "mine:k=2": "Pair"}
    shown = [strategy_name(text, names) for text in ("mine", "mine:k=2", "twin:mine:k=3", "wino:block=32,cache=dual")]
    assert shown == ["StaleMask (ours)", "Pair", "Twin of StaleMask (ours) (k 3)", "WINO (block 32, cache dual)"]


def test_a_method_has_one_colour_whatever_its_settings_and_one_marker_where_they_are_tuned():
    own = ["random", "random:fraction=0.3", "random:block=4"]
    places = places_of([*own, "margin", "random:on=threshold"])
    plain, tuned = ([Look(places=places, tuned=each).style(name) for name in own] for each in (False, True))
    assert [len({style[key] for style in plain}) for key in ("color", "marker")] == [1, 3]
    assert tuned == [plain[0]] * 3
    assert Look(places=places).style("random:on=threshold")["color"] != plain[0]["color"]
    assert Look(places=places).style("margin") == Look(
        places=places_of(["random", "margin", "random:on=threshold"])
    ).style("margin")


def test_no_two_strategies_of_a_study_look_alike():
    styles = [Look(places=places_of(STRATEGIES)).style(name) for name in STRATEGIES]
    assert len({tuple(style.values()) for style in styles}) == len(STRATEGIES)
    assert len({style["color"] for style in styles[:13]}) == len({style["marker"] for style in styles[:13]}) == 13
