"""A small copy of the study `equal_flops`, through Snakemake; and what budgets in FLOPs refuse."""

import json
from itertools import count

import pandas as pd
import pytest
import yaml
from support.decoders import decoder
from support.denoisers import run
from support.paths import ROOT
from support.studies import Clone, Study

import care_eval
from care_eval.decoding.costs import Stopwatch
from care_eval.errors import UserError
from care_eval.models.generators import load_generator
from care_eval.stages.time_cells import timed_rounds
from care_eval.store.files import read_table, write_table
from care_eval.study.limit import read_flops
from care_eval.tasks.prompts import Prompts

PLAIN, DUAL, BUDGET = "none:block=4", "none:block=4,cache=dual", 8_000_000
pytestmark = pytest.mark.xdist_group("equal_flops")


@pytest.fixture(scope="module")
def small(tmp_path_factory, family_folder, gpt2):
    grid = yaml.safe_load((ROOT / "config.yaml").read_text())["studies"]["equal_flops"]["grids"][0]
    grid |= {"models": [str(family_folder("llada"))], "tasks": ["sotu_prefix"], "nfe": [8], "flops": ["8e6"]}
    grid |= {"strategies": [text.replace("block=32", "block=4") for text in grid["strategies"]]}
    grid |= {"samples": 3, "prefix_tokens": 24, "generate_tokens": 8, "seeds": [42, 43]}
    study = {"grids": [grid], "timing": {"rounds": 2}, "evaluator": str(gpt2), "featurizer": "ngram"}
    study["products"] = ["compute_matched", "nfe_audit", "reversals", "anova", "seconds", "quality_vs_flops"]
    clone = Clone(tmp_path_factory.mktemp("flops"), {"studies": {"small": study}})
    clone.snakemake()
    return care_eval.load(clone.folder / "results" / "small")


def test_each_strategy_spends_the_budget_or_says_that_it_cannot(small):
    rows = small.table("compute_matched").query(f"budget == {BUDGET}").set_index("strategy")
    assert len(rows) == 17
    assert (rows["flops"] <= BUDGET).all()
    assert rows.loc[[PLAIN, DUAL], "status"].tolist() == ["matched", "saturated"]
    assert rows.loc[PLAIN, "nfe"] < rows.loc[DUAL, "nfe"] == 8
    samples = small.samples(strategy=DUAL, flops=8e6)
    assert set(samples["query_rows"]) == {2 * (32 + 3 * 4)}
    assert (samples["tokens_per_forward"] == samples["text_tokens"] / 8).all()
    assert "8e6" in (small.layout.table("small", "compute_matched", "md")).read_text()


def test_the_anova_command_keeps_passes_and_flops_apart_as_the_study_does(small, command):
    printed = command("anova", small.layout.table("small", "cells"), "--metric", "ppl", "--json")[1]
    found, own = pd.DataFrame(json.loads(printed)), small.table("anova").query("metric == 'ppl'")
    assert found[["grid", "effect"]].values.tolist() == own[["grid", "effect"]].values.tolist()
    assert found["F"].tolist() == pytest.approx(own["F"].tolist())


def test_compare_says_when_equal_passes_are_not_equal_flops(small):
    at_passes, at_flops = (small.compare(DUAL, PLAIN, metric="ppl", **only) for only in ({"nfe": 8}, {"flops": 8e6}))
    assert "equal in passes but not in FLOPs" in at_passes["verdict"].item()
    assert "of 8e6 FLOPs" in at_flops["verdict"].item()
    assert "unequal NFE" not in at_flops["verdict"].item()


def test_seconds_has_every_cell_of_the_first_seed_and_the_figure_every_strategy(small):
    seconds, cells = small.table("seconds"), small.cells.query("seed == 42")
    assert sorted(seconds["samples_file"]) == sorted(cells["samples_file"])
    assert seconds["device"].str.startswith("cpu").all()
    assert seconds.eval("0 < model_seconds < seconds < seconds_high and seconds_low < seconds and rounds == 2").all()
    axes = small.figure("quality_vs_flops").axes[0]
    assert len(axes.containers) == 17
    assert "6e6" in [label.get_text() for label in axes.get_xticklabels()]


def test_cells_take_turns_after_a_warm_up(tmp_path):
    study = Study(tmp_path, strategies=["none", "random", "margin"]).prepare()
    prompts, cells = study.plan.shards[0].prompts, study.plan.cells
    texts = Prompts.load(study.store.prompts(prompts.stem)).prompts
    runs = list(timed_rounds(load_generator(prompts, study.store), cells, texts, rounds=2, batch_size=4))
    assert [(each["round"], cells.index(cell)) for cell, each in runs] == [
        (1, 1),
        (1, 2),
        (1, 0),
        (2, 2),
        (2, 0),
        (2, 1),
    ]


@pytest.mark.parametrize("strategy", ["none", "none:cache=dual,block=2"])
def test_the_watch_runs_for_each_pass_and_each_call_of_the_head(strategy):
    watch = Stopwatch(clock=count().__next__)
    assert run(watch.on(decoder(1)), strategy, 4, 4).tokens.tolist() == run(decoder(1), strategy, 4, 4).tokens.tolist()
    assert watch.seconds == 4 + 4


def test_samples_without_rows_are_kept_and_give_null(tmp_path):
    study = Study(tmp_path).generate()
    older = study.store.samples(study.plan.cells[0])
    table, provenance = read_table(older)
    write_table(older, table.drop_columns(["query_rows", "key_rows", "head_rows", "flops"]), provenance)
    cells = study.score().cells()
    assert study.total("cells_computed") == 0
    assert cells["query_rows"].isna().tolist() == [True, False]
    assert cells["tokens_per_forward"].tolist() == (12 / cells["nfe"]).tolist()


@pytest.mark.parametrize(
    ("grid", "reason"),
    [
        ({"flops": [1e9]}, "no FLOPs"),
        ({"strategies": ["none:cache=dual"]}, "no keys"),
        ({"models": ["roberta-base"], "strategies": ["wino"]}, "an encoder"),
        ({"models": ["dream-7b-base"], "strategies": ["wino"]}, "predict the next position"),
    ],
)
def test_what_a_model_cannot_do_is_refused_when_it_is_planned(grid, reason, tmp_path):
    with pytest.raises(UserError, match=reason):
        Study(tmp_path, **grid)


def test_flops_are_read_as_yaml_and_the_command_line_give_them():
    assert {read_flops(each) for each in ("3e14", 3.0e14, 300_000_000_000_000, "3E+14")} == {3 * 10**14}
    for wrong in (256, "3 TFLOPs", "nan", True, 1e19):
        with pytest.raises(UserError, match="as in 3e14"):
            read_flops(wrong)
