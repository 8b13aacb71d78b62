import json
import os
import shutil
from contextlib import chdir
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.figures import faults
from support.paths import ROOT
from support.studies import COMPANIONS, Clone, config_of, modification_times

from care_eval.errors import UserError
from care_eval.planning.jobs import Jobs
from care_eval.planning.products import PRODUCTS
from care_eval.stages.record import read_record
from care_eval.stages.report.draw import draw_figure, write_figure_data
from care_eval.stages.report.tabulate import derive_table, gather_cells
from care_eval.study.layout import Layout
from care_eval.study.tasks import TASKS


def test_the_smoke_study_builds_everything_the_same_twice_and_a_second_run_does_nothing(tmp_path):
    clone = Clone(tmp_path)
    output = clone.snakemake("smoke_site", env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")})
    assert (tmp_path / "results/smoke/site/index.html").is_file()
    assert len(list(tmp_path.glob("results/smoke/site/assets/samples/*/*.js"))) == 34
    assert "Too few samples" in output
    assert "figures/smoke" in output
    tables, figures = tmp_path / "results/smoke/tables", tmp_path / "figures/smoke"
    assert len(pd.read_parquet(tables / "cells.parquet")) == 34
    anova = pd.read_parquet(tables / "anova.parquet").dropna(subset="F")
    assert anova.groupby(["grid", "metric"]).size().tolist() == [7, 7, 7, 3, 3, 3]
    assert "strategy × nfe" in set(anova["effect"])
    elsewhere = (
        *TASKS,
        *COMPANIONS,
        "tuning",
        "own_tasks",
        "recipes",
        "metrics_vs_nfe",
        "seconds",
        "quality_vs_flops",
        "pass_at_k",
    )
    for product in (product for product in PRODUCTS if product.name not in elsewhere):
        if product.kind == "table":
            assert len(pd.read_parquet(tables / f"{product.name}.parquet")), product.name
            assert r"\toprule" in (tables / f"{product.name}.tex").read_text()
            assert product.summary[1:] in (tables / f"{product.name}.md").read_text()
        else:
            pdf = (figures / f"{product.name}.pdf").read_bytes()
            assert (pdf[:4], b"/FontFile2" in pdf, b"/Subtype /Image" in pdf) == (b"%PDF", True, False), product.name
            assert faults(figures / f"{product.name}.pdf") == [], product.name
    assert (np.load(tables / "heatmap_data.npz")["0/none"] == 1).sum() == 16 * 15 / 2
    rates = pd.read_csv(tables / "replacement_rate_data.csv")
    assert set(rates[rates["rate"] > 0]["strategy"]) == {"high_entropy", "high_entropy:fraction=0.3"}
    graph = json.loads((tmp_path / "results/smoke/provenance/rule_graph.json").read_text())
    assert (graph["jobs"]["generate_shard"], ["generate_shard", "score_shard"] in graph["edges"]) == (4, True)

    before = modification_times(tmp_path / "results") | modification_times(tmp_path / "figures")
    assert "Nothing to be done" in clone.snakemake("smoke", "smoke_site")
    assert modification_times(tmp_path / "results") | modification_times(tmp_path / "figures") == before

    # Again, in this process.
    built = {file: file.read_bytes() for folder in (tables, figures) for file in folder.iterdir()}
    with chdir(tmp_path):
        layout, (record,) = Layout(), Path("results/smoke/provenance").glob("study-*.json")
        gather_cells(layout, record)
        for name in read_record(record).tables[1:]:
            derive_table(layout, record, name)
        for name in read_record(record).figures:
            draw_figure(layout, record, name)
        for file in (product.data_file for product in PRODUCTS if product.data_file):
            write_figure_data(layout, record, file)
    assert [
        file.name for file in built if file.read_bytes() != built[file] or file.stat().st_mtime_ns == before[file]
    ] == []


@pytest.mark.slow
def test_tables_follow_the_grid_through_growth_failure_and_shrinking(tmp_path):
    clone, store, tables = Clone(tmp_path), tmp_path / "results/store", tmp_path / "results/test/tables"

    def seeds_after(seeds, *target):
        clone.configure(config_of(None, {"products": ["anova"]}, seeds=seeds))
        clone.snakemake(*target)
        return pd.read_parquet(tables / "cells.parquet")["seed"].unique().tolist()

    assert seeds_after([42], "analyze") == [42]
    first = modification_times(store / "samples") | modification_times(store / "scores")

    clone.configure(config_of(None, {"products": ["anova"]}, seeds=[42, 43]))
    with clone.failing("generate_shard"):
        clone.snakemake("analyze", succeeds=False)

    assert seeds_after([42, 43], "analyze") == [42, 43]
    second = modification_times(store / "samples") | modification_times(store / "scores")
    assert first.items() <= second.items()
    assert ["seed43" in file.name for file in second.keys() - first.keys()] == [True] * 4
    assert (tables / "anova.parquet").exists()

    # As when results are copied to another machine: Snakemake then has no record of the old inputs.
    shutil.rmtree(tmp_path / ".snakemake")
    assert seeds_after([42], "results/test/tables/cells.parquet") == [42]
    assert modification_times(store / "samples") | modification_times(store / "scores") == second
    assert not (tables / "anova.parquet").exists(), "a table of the larger grid would be stale"
    assert "two or more seeds" in clone.snakemake("results/test/tables/anova.md", succeeds=False)


def test_a_dry_run_imports_no_torch_and_writes_nothing(tmp_path):
    output = Clone(tmp_path).snakemake("--dry-run", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in output.splitlines() if line.startswith("import time")}
    assert "care_eval.planning.jobs" in imported
    assert "generate_shard" in output and "llada-8b-base" in output
    assert not imported & {"torch", "transformers", "huggingface_hub"}
    assert not (tmp_path / "results").exists()


def test_a_misspelt_key_stops_the_workflow(tmp_path):
    output = Clone(tmp_path, config_of(sampels=3)).snakemake("--dry-run", succeeds=False)
    assert "Unknown key 'sampels'. Did you mean 'samples'?" in output
    assert "Traceback" not in output


def test_a_fresh_clone_redraws_a_figure_from_its_tables_and_a_dry_run_changes_no_file(tmp_path):
    clone, figure = Clone(tmp_path), "figures/calibration/pareto.pdf"
    shutil.copytree(ROOT / "results/calibration", tmp_path / "results/calibration")
    before = modification_times(tmp_path / "results")
    assert "generate_shard" not in clone.snakemake(figure, "--dry-run")
    assert "generate_shard" in clone.snakemake("figures/calibration/token_stability.pdf", "--dry-run")
    # In either order, the table is made again from the samples that one of the two figures needs.
    for figures in permutations([figure, "figures/calibration/token_stability.pdf"]):
        assert "rule cells:" in clone.snakemake(*figures, "--dry-run")
    assert modification_times(tmp_path / "results") == before
    contrasts = tmp_path / "results/calibration/tables/contrasts.parquet"
    committed = pd.read_parquet(contrasts)
    clone.snakemake(figure)
    assert (tmp_path / figure).read_bytes().startswith(b"%PDF")
    assert not (tmp_path / "results/store").exists()
    assert [file.name for file, time in before.items() if file.stat().st_mtime_ns != time] in ([], ["checksums.json"])
    contrasts.unlink()
    assert "generate_shard" not in clone.snakemake("results/calibration/tables/contrasts.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(contrasts), committed)
    assert set(committed["unit"]) == {"document"}


def test_a_clone_still_starts_from_its_tables_when_the_study_gains_a_product_or_has_an_earlier_key(tmp_path):
    clone, figure = Clone(tmp_path), "figures/calibration/pareto.pdf"
    shutil.copytree(ROOT / "results/calibration", tmp_path / "results/calibration")
    (record,) = tmp_path.glob("results/calibration/provenance/study-*.json")
    stored = json.loads(record.read_text())
    planned = stored["study"]["skipped"]
    # As it was before a task, and with it a table, was added to the package.
    stored["study"]["skipped"] = [[kind, name, f"needs {lack}"] for kind, name, lack in planned[1:]]
    record.unlink()
    record.with_name("study-0123456789abcdef.json").write_text(json.dumps(stored))
    assert "generate_shard" not in clone.snakemake(figure)
    assert list(record.parent.glob("study-*.json")) == [record]
    assert json.loads(record.read_text())["study"]["skipped"] == planned
    record.write_text(json.dumps(stored))
    assert "generate_shard" not in clone.snakemake(figure)
    assert json.loads(record.read_text())["study"]["skipped"] == planned
    assert "outdated" not in (again := clone.snakemake(figure)) and "Nothing to be done" in again


def test_one_studys_fault_stops_only_its_own_targets(tmp_path):
    config = config_of({"plugins": ["gone.py"]})
    grid = config["studies"]["test"]["grids"][0]
    faults = {"misspelt": {"sampels": 3}, "no_data": {"data": "gone.jsonl"}, "no_plugin": {"strategies": ["mine"]}}
    config["studies"] = {name: {"grids": [grid | fault]} for name, fault in faults.items()} | config["studies"]
    jobs = Jobs.despite_mistakes(config)
    assert (list(jobs.plans), jobs.default_study) == (["test"], "misspelt")
    for study, cause in zip(faults, ("Did you mean 'samples'", "gone.jsonl does not exist", "gone.py"), strict=True):
        with pytest.raises(UserError, match=cause):
            jobs.plan(study)
    clone = Clone(tmp_path, config)
    (tmp_path / "config.yaml").write_text((tmp_path / "config.yaml").read_text(), encoding="utf-16")
    assert "generate_shard" in clone.snakemake("test", "--dry-run")
    assert "gone.jsonl does not exist" in clone.snakemake("no_data", "--dry-run", succeeds=False)
