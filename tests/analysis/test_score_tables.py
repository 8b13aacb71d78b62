from itertools import product

import pandas as pd
import pytest

from care_eval.analysis.score_tables import read_score_table
from care_eval.errors import UserError

LEVELS = product(["tiny-é"], ["none", "random:fraction=0.1"], [64, 1024], [0, 0.1], [1], [42, 43])
CLEAN = pd.DataFrame(LEVELS, columns=["model", "strategy", "steps", "unmask_temp", "token_temp", "seed"])
CLEAN["mauve"] = [(row * 37 % 100) / 100 for row in range(len(CLEAN))]


def read(tmp_path, table, title="", **options):
    path, notes = tmp_path / "scores.csv", []
    path.write_bytes((title + table.to_csv(index=False, **options)).encode("utf-16"))
    return read_score_table(path, "mauve", notes.append)[list(CLEAN)], notes


def changed(row, **values):
    table = CLEAN.astype(object)
    table.loc[row, list(values)] = list(values.values())
    return table


def test_a_german_spreadsheet_gives_the_clean_table(tmp_path):
    headed = CLEAN.rename(columns=lambda name: f" {name.replace('_', ' ').title()}")
    table, notes = read(tmp_path, headed, "Ergebnisse;;\r\n;;\r\n", sep=";", decimal=",", lineterminator="\r\n")
    pd.testing.assert_frame_equal(table, CLEAN)
    assert notes == ["scores.csv: skipped 1 line above the header and 1 blank line"]


@pytest.mark.parametrize(
    "spelt",
    [
        changed(0, strategy="None", unmask_temp="-0.0", token_temp="1,0", seed="42.0", steps="6.4e1"),
        changed(10, strategy=" random: fraction=0.10", unmask_temp="1e-1", model="tiny-e\u0301 "),
    ],
)
def test_spellings_of_a_level_are_one_level(tmp_path, spelt):
    pd.testing.assert_frame_equal(read(tmp_path, spelt)[0], CLEAN)


def test_spellings_of_a_plugin_are_one_and_models_that_look_like_numbers_are_not(tmp_path):
    table = changed(8, strategy="mine:a=0.10").replace({"random:fraction=0.1": "mine:a=.1"})
    both = read(tmp_path, pd.concat([table.assign(model="1.1"), table.assign(model="1.10")]))[0]
    assert (set(both["strategy"]), set(both["model"])) == ({"none", "mine:a=0.10"}, {"1.1", "1.10"})


def test_rows_without_a_score_are_counted(tmp_path):
    assert read(tmp_path, changed(3, mauve="NA"))[1] == [
        "scores.csv: left out 1 of 16 rows, which have no value of mauve"
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (changed(2, strategy="nnoe"), "line 4 has the strategy 'nnoe'.*Did you mean 'none'"),
        (changed([2, 3], model="Tiny-é"), "line 4 has the model 'Tiny-é'.*Did you mean 'tiny-é'"),
        (changed(2, steps=0), "line 4: steps must be a whole number of at least 1"),
        (changed(2, steps="1.024"), "line 4: steps must be a whole number"),
        (changed(2, unmask_temp=-0.1), "line 4: unmask_temp must be at least 0"),
        (changed(2, unmask_temp="0,00"), "line 4 repeats the cell"),
        (CLEAN.rename(columns={"mauve": "muave"}), "Did you mean 'muave'"),
    ],
)
def test_a_slip_is_named_with_its_line(tmp_path, table, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, table)


def with_row(**values):
    return pd.concat([CLEAN.astype(object), pd.DataFrame([values | {"mauve": 0.5}])])


@pytest.mark.parametrize(
    "row",
    [
        {"strategy": "Total"},
        {"model": "Grand Total"},
        {"strategy": "none Average", "steps": 64},
        {"strategy": "MEAN:", "steps": "-", "unmask_temp": "-", "seed": "-"},
        CLEAN.iloc[0].to_dict() | {"seed": "mean"},
        CLEAN.iloc[0].to_dict() | {"steps": "All"},
    ],
)
def test_a_row_that_sums_up_others_is_left_out_and_named(tmp_path, row):
    table, (said,) = read(tmp_path, with_row(**row))
    pd.testing.assert_frame_equal(table, CLEAN)
    assert said.startswith("scores.csv: left out what sums up other rows: line 18 (")


@pytest.mark.parametrize(
    ("column", "label", "seed"), [("strategy", "Total", 42), ("model", "Avg.", 42), ("strategy", "合計", 680)]
)
def test_one_that_could_be_a_cell_is_refused_by_its_line(tmp_path, column, label, seed):
    with pytest.raises(UserError, match=f"line 18 has the {column} '{label}', and seems to sum up"):
        read(tmp_path, with_row(**CLEAN.iloc[0].to_dict() | {column: label, "seed": seed}))


@pytest.mark.parametrize("name", ["max", "mean_field", "total variation"])
def test_a_strategy_may_be_named_like_a_statistic(tmp_path, name):
    assert list(read(tmp_path, CLEAN.replace({"none": name}))[0]["strategy"]).count(name) == 8
