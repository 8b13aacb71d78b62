"""Tables as a paper prints them."""

import re

import pandas as pd
import pytest
from support.cells import answered, joined, made_up
from support.latex import overfull
from support.paths import ROOT

from care_eval.analysis.comparison import with_conclusions
from care_eval.analysis.main_table import main_table
from care_eval.analysis.paired import BY_SEED
from care_eval.errors import UserError
from care_eval.planning.products import PRODUCTS, find_product
from care_eval.report.latex import as_caption, breakable
from care_eval.report.names import OURS, printed_sentences
from care_eval.report.printed import printed_table
from care_eval.report.tabular import Column, Entry, Sheet, as_tabular
from care_eval.study.exhibits import COLUMN_INCHES, Exhibit

AWKWARD = ["σ-Mask ΑΩ λς", "naïve Łódź ß", "掩码 🙂", r"\input{x} $&#%^_~ <|> [a] *", "W" * 90, "a\nb", '"q" ?`']
MAIN = find_product("table", "main")
TASKS = ("gsm8k", "mbpp", "math500")
RIGHT = {"none": 20, "threshold": 35, "remdm_cap": 5}


def benchmarks(budgets=(8,)):
    """Of 40 items, each method has `RIGHT` right, and one more for each further task and budget."""
    return joined(
        *(
            answered(name, task, [item < right + place + level for item in range(40)], budget)
            for name, right in RIGHT.items()
            for place, task in enumerate(TASKS)
            for level, budget in enumerate(budgets)
        )
    )


def main_of(cells, names=OURS, **choices):
    table = with_conclusions(main_table(cells, BY_SEED), cells, BY_SEED)
    return printed_table(MAIN, table, cells, Exhibit(of="main", **choices), names)


def lines_of(printed):
    """Each line's entries as plain words."""
    text = re.sub(
        r"\\(hphantom|cmidrule\(\w+\))\{[^{}]*(\{[^{}]*\}[^{}]*)*\}|\\multicolumn\{\d+\}\{\S*?\}(?=\{)",
        "",
        printed.latex,
    )
    text = re.sub(r"\\(rlap|itshape|midrule|fontsize\{6\}\{0\}|selectfont|,|makebox\S*\\ )|[{}$]", "", text)
    return [[cell.strip() for cell in line.split(r" \\")[0].split("&")] for line in text.splitlines() if r" \\" in line]


def test_main_has_a_row_for_each_method_and_each_tasks_score_cost_and_conclusion():
    printed = main_of(benchmarks(), width=4.8)
    tasks, _, *rows = lines_of(printed)
    assert tasks == ["", "GSM8K", "MBPP", "MATH-500", "Mean"]
    up, down = r"8\bigtriangleup", r"8\bigtriangledown"
    assert rows == [
        ["No remasking", "0.500", "8", "0.525", "8", "0.550", "8", "0.525", "8"],
        ["ReMDM-cap", "0.125", down, "0.150", down, "0.175", down, "0.150", "8"],
        ["Threshold", "0.875", up, "0.900", up, "0.925", up, "0.900", "8"],
    ]
    assert "better (△), worse (▽)" in printed.caption
    assert "NFE 8" in printed.caption


def test_groups_that_do_not_fit_become_sections_and_no_number_moves():
    rows = lines_of(main_of(benchmarks((8, 16)), columns=["score"], width="column"))
    assert [row[0] for row in rows if len(row) == 1] == ["NFE 8", "NFE 16"]
    assert [row[1] for row in rows if row[0] == "Threshold"] == [r"0.875\bigtriangleup", r"0.900\bigtriangleup"]


def test_an_author_can_choose_the_groups_and_insist_on_errors():
    _, budgets, task, baseline, *_ = lines_of(
        main_of(benchmarks((8, 16)), across="budget", columns=["score", "score_se"])
    )
    assert (budgets, task) == (["Method", "NFE 8", "NFE 16"], ["GSM8K"])
    assert baseline[1] == r"0.500\pm0.080"


@pytest.mark.parametrize(
    ("choices", "said"),
    [
        ({"across": "task", "width": 3.8}, "Drop nfe: --columns score"),
        ({"across": ["task", "budget"], "width": "column"}, "Group by less with --across"),
        ({"across": "tasks"}, "There are: .*task"),
        ({"columns": ["strategy"]}, "only names the rows"),
    ],
)
def test_a_table_that_an_author_makes_too_wide_is_refused_with_what_to_drop(choices, said):
    with pytest.raises(UserError, match=said):
        main_of(benchmarks((8, 16)), **choices)


def test_only_a_table_at_a_pages_width_goes_on_over_pages():
    cells = joined(*(made_up(f"random:fraction={n / 100:g}", 8, 8) for n in range(1, 70)))
    product = find_product("table", "cells")
    assert "longtable" in printed_table(product, cells, cells).latex
    assert "longtable" not in printed_table(product, cells.head(9), cells).latex
    with pytest.raises(UserError, match="Choose fewer rows"):
        printed_table(product, cells, cells, Exhibit(of="cells", columns=["ppl"], width="column"))


def test_a_tuned_method_has_one_row_and_one_name_whichever_setting_won():
    winners = [("none", 8, 0.5), ("none", 16, 0.1), ("random:fraction=0.3", 8, 0.1), ("random", 16, 0.25)]
    cells = joined(*(made_up(name, nfe, nfe, [nfe], unmask_temp=noise, trials=4) for name, nfe, noise in winners))
    assert [row[0] for row in lines_of(main_of(cells))[2:]] == ["No remasking", "Random remasking", "Human"]
    sentences = pd.DataFrame({"strategy": "random:fraction=0.3", "sentence": ["random:fraction=0.3 ties with none"]})
    assert printed_sentences(sentences, cells, {"random": "Ours"}) == ["Ours ties with No remasking"]


def test_a_sentence_keeps_a_plain_word_that_is_also_a_strategy():
    sentence = (
        "random beats none; their laws of noise differ (a random order at any unmask_temp, against noise on entropy)"
    )
    (printed,) = printed_sentences(
        pd.DataFrame({"a": "random", "b": "entropy", "sentence": [sentence]}), benchmarks(), {}
    )
    assert printed.endswith("(a random order at any unmasking temperature, against noise on entropy)")
    assert printed.startswith("Random remasking beats No remasking")


def test_rows_that_no_key_tells_apart_are_both_printed():
    cells = joined(made_up("none", 8, 8, seeds=(1,), mauve=0.111), made_up("none", 8, 8, seeds=(1,), mauve=0.222))
    assert all(value in printed_table(find_product("table", "cells"), cells, cells).latex for value in ("111", "222"))


def test_tables_fit_with_awkward_names_and_all_built_in_ones_have_a_shape(tmp_path):
    assert [each.name for each in PRODUCTS if each.kind == "table" and not each.shown.rows] == []
    folder, files = ROOT / "results/roberta/tables", []
    cells = pd.read_parquet(folder / "cells.parquet")
    names = dict(zip(("none", "random", "high_entropy", "roberta-base", "mauve"), AWKWARD[2:], strict=True))
    tables = (
        printed_table(find_product("table", f.stem), pd.read_parquet(f), cells, None, names)
        for f in folder.glob("*.parquet")
    )
    wide = main_of(benchmarks(), dict(zip((*TASKS, "none", "threshold"), AWKWARD, strict=False)))
    for number, printed in enumerate([*tables, wide]):
        files += [tmp_path / f"{number}.tex", tmp_path / f"{number}.caption.tex"]
        files[-2].write_text(printed.latex)
        files[-1].write_text(as_caption(printed.caption, f"tab:{number}"))
    assert overfull(tmp_path, files, "12pt") == []


def test_a_table_fits_a_column(tmp_path):
    cells = joined(*(made_up(name, nfe, nfe, [nfe]) for name in ("none", "running_confidence") for nfe in (8, 16)))
    (file := tmp_path / "narrow.tex").write_text(main_of(cells, width="column").latex)
    assert overfull(tmp_path, [file], inches=COLUMN_INCHES) == []


def test_a_name_breaks_only_at_spaces_and_hyphens():
    assert breakable("ReMDM-rescale Uncharacteristically") == "ReMDM-rescale Uncharacteristically"
    assert r"\allowbreak" in breakable("W" * 90)


def test_decimal_points_stand_above_each_other():
    text = as_tabular([Sheet([Column(("NFE",), [Entry("16"), Entry("31.9")], False)], {})], 3)
    assert r"16\rlap{}\hphantom{.9}" in text
    assert "\n31.9 " in text
