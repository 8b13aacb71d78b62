"""Every printed value is that of the stored row which its headings name, and a caption holds for all of its rows."""

import random
from itertools import product

import pandas as pd
import pytest
from support.cells import answered, joined, made_up

from care_eval.analysis.comparison import with_conclusions
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.unspent import with_unmet_column
from care_eval.planning.products import find_product
from care_eval.report import printed
from care_eval.report.tabular import ABSENT
from care_eval.report.wording import printed_settings
from care_eval.study.exhibits import Exhibit

METHODS = {
    "none": "No remasking",
    "random": "Random remasking",
    "random:fraction=0.3": "Random remasking (fraction 0.3)",
}
TASKS = {"gsm8k": "GSM8K", "mbpp": "MBPP"}


def table_of(name, cells):
    declared = find_product("table", name)
    given = {"cells": cells, "text_cells": cells, "errors_by_document": BY_SEED}
    table = declared.make(*map(given.get, declared.inputs))
    return with_conclusions(table, cells, BY_SEED) if declared.is_concluded else table


@pytest.fixture
def read(monkeypatch):
    """Prints a table. Gives each value with all that stands above it and to its left, and the whole text."""
    sheets, as_tabular = [], printed.as_tabular
    monkeypatch.setattr(printed, "as_tabular", lambda own, *rest: sheets.extend(own) or as_tabular(own, *rest))

    def read(name, cells, table=None, **choices):
        sheets.clear()
        table = table_of(name, cells) if table is None else table
        made, found = printed.printed_table(find_product("table", name), table, cells, Exhibit(of=name, **choices)), []
        for sheet in sheets:
            section, left = "", {}
            for line in range(len(sheet.columns[0].entries)):
                section = sheet.sections.get(line, section)
                for place, column in enumerate(sheet.columns):
                    text = column.entries[line].text
                    if column.is_text:
                        left[place] = text or left.get(place, "")
                    elif text not in (ABSENT, ""):
                        headings = ", ".join([section, *left.values(), *column.headings]).lower()
                        found.append(({*headings.split(", ")}, text))
        return found, made.caption + made.latex

    return read


@pytest.fixture(scope="module")
def sparse():
    """Each cell has a score of its own, and a fifth of them are missing."""
    draw = random.Random(0)
    grid = list(product(("one", "two"), TASKS, (0.0, 0.7), (8, 16), METHODS))
    cells = joined(
        *(
            answered(strategy, task, [item < right for item in range(200)], budget, model=model, token_temp=temp)
            for right, (model, task, temp, budget, strategy) in zip(draw.sample(range(200), 48), grid, strict=True)
            if draw.random() < 0.8
        )
    )
    return cells, table_of("main", cells)


@pytest.mark.parametrize("across", [None, ["budget"], ["model"], ["model", "budget"], ["strategy"]])
def test_each_value_stands_once_under_the_headings_of_its_row(read, sparse, across):
    cells, table = sparse
    found = [each for each in read("main", cells, table, across=across, width=12)[0] if "accuracy↑" in each[0]]
    assert len(found) == len(table) > len(cells)
    for row in table.itertuples():
        names = (row.model, TASKS.get(row.task, "Mean"), f"token temperature {row.token_temp:g}", row.level)
        wanted = {name.lower() for name in (*names, METHODS[row.strategy])}
        assert [text for headings, text in found if wanted <= headings] == [f"{row.score:.3f}"]


def test_a_tuned_methods_dials_keep_their_settings_where_nothing_else_tells_them_apart(read):
    taus = {"threshold:tau=0.2": 8, "threshold:tau=0.6": 16}
    cells = joined(*(made_up(name, 32, nfe, [nfe], trials=2, nfe_min=nfe, nfe_max=nfe) for name, nfe in taus.items()))
    found, _ = read("nfe_audit", cells.assign(saturated=False))
    assert [(headings - {"", "nfe"}, text) for headings, text in found] == [
        ({"threshold (τ 0.2)"}, "8"),
        ({"threshold (τ 0.6)"}, "16"),
    ]
    assert "tau" not in read("main", cells)[1]


def test_two_files_of_one_name_are_two_tasks(read):
    files = {"sums.csv": [1, 0], "sums.jsonl": [1, 1]}
    cells = joined(
        *(answered("none", "questions", marks, corpus=file).assign(setup=file) for file, marks in files.items())
    )
    found, _ = read("main", cells, columns=["score"])
    assert [text for headings, text in found if "data sums.jsonl" in headings] == ["1.000"]


def test_a_caption_says_which_runs_are_missing_and_for_which_model(read):
    budgeted = [made_up("none", 8, 8, [8], model=model, by_steps=False) for model in ("one", "two")]
    cells = joined(*budgeted, made_up("random", 4, 8, [8], model="one"), made_up("none", 4, 4, model="one"))
    unmet = cells.iloc[3][["model", "task", "setup", "token_temp", "unmask_temp"]].to_dict()
    cells = with_unmet_column(cells, [unmet | {"strategy": "random", "budget": 8, "least": 9}])
    assert "Random remasking at NFE 8 with two on OpenWebText" in read("acceptance", cells)[1]
    # A benchmark's table has a status, and yet no row for such a budget.
    met = table_of("main", cells).query("nfe > 0")
    assert "Random remasking at NFE 8 with two" in read("main", cells, met)[1]
    assert "Runs at a given number of steps are left out" in read("main", cells)[1]


def test_upstreams_random_is_not_printed_as_ours_and_pbx_has_its_caveats(read):
    task, about = "parallelbench_waiting_line_copy", {"edition": "generated", "tokens_per_step": 16.0}
    scores = {"pb_random": [1, 1], "random": [1, 0]}
    cells = joined(*(answered(name, task, marks, item_speeds=[[16, 16]], **about) for name, marks in scores.items()))
    found, _ = read("parallelbench", cells, columns=["score"])
    assert [text for name in ("random", "random remasking") for own, text in found if name in own] == ["100.0", "50.0"]
    assert "covers 1 of the 17 tasks" in read("pbx", cells)[1]


def test_a_frontiers_human_row_is_named_and_its_dominance_claims_no_correction(read):
    human = {f"human_{name}": 3.0 for name in ("entropy", "entropy_q1", "entropy_q3", "gen_ppl")}
    cells = joined(
        *(
            made_up(name, 8, 8, unmask_temp=0.5, token_temp=temp, canvas_entropy=3 * temp, gen_ppl=ppl * temp, **human)
            for name, ppl in (("none", 20), ("random:fraction=0.3", 30))
            for temp in (0.8, 1.2)
        )
    ).assign(vocabulary="")
    found, text = read("frontier", cells)
    assert [value for headings, value in found if "human" in headings] == ["3.00", "3.0"]
    assert "quartiles" in text
    table = pd.DataFrame({"a": ["m, random:fraction=0.3, 8 steps, unmask_temp 0.5"], "b": "m, none", "verdict": "tie"})
    _, text = read("frontier_dominance", cells, table)
    assert "m, Random remasking (fraction 0.3), 8 steps, unmasking temperature 0.5" in text
    assert "Holm" not in text


def test_a_caption_gives_each_size_by_what_it_goes_with():
    settings = [
        {"model": model, "task": task, "n": n, "token_temp": 0.2 * (model == "two" and task == "mbpp")}
        for model in ("one", "two")
        for task, n in (("gsm8k", 1319), ("mbpp", 500))
    ]
    assert printed_settings(settings)[1] == (
        "GSM8K: 1319 items. MBPP: 500 items. two on MBPP: token temperature 0.2. Otherwise token temperature 0."
    )
