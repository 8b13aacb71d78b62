"""Plainly bad texts, and the table of the metrics that they fool."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support.cells import made_up
from support.studies import Study, modification_times

from care_eval.models.chain import Chain
from care_eval.protocols.prefix.decoys import DECOYS, decoy_texts, decoys_table
from care_eval.protocols.prefix.scorer import TextScorer
from care_eval.runner.run import stale_files
from care_eval.stages.listings import has_work, prompts_of, scored_shards
from care_eval.stages.report.tabulate import derive_table
from care_eval.store.files import read_table, write_table
from care_eval.store.manifests import read_manifest, write_manifest
from care_eval.verify.findings import Findings
from care_eval.verify.score_checks import check_scores


def table_of(study):
    derive_table(study.layout, study.record, "decoys")
    return pd.read_parquet(study.layout.table("test", "decoys")).set_index("decoy")


def test_a_decoy_has_its_references_length_and_joins_the_prompt_alike():
    references = [" a b c d e f g h i", "ing on", ""]
    assert decoy_texts("copied half", references) == [" a b c d e a b c d", "ing ing", ""]
    assert decoy_texts("cycle", references) == [" a b c d a b c d a", "ing on", ""]
    rare, common = [f"rare{n}" for n in range(500)], [f"w{n}" for n in range(32)] * 2 + ["w0"] * 64
    words = decoy_texts("common words", [" ".join(rare + common)])[0].split()
    assert (len(words), set(words)) == (628, set(common))
    assert words.count("w0") / 628 == pytest.approx(66 / 128, abs=0.06)
    assert decoy_texts("common words", ["", ""]) == ["", ""]


def test_a_metric_is_fooled_unless_it_rates_the_decoy_worse_by_a_gap_that_matters():
    human = {"mauve_human": 0.9, "ppl_human": 30.0, "self_bleu_human": 0.1, "distinct_3_human": 0.8}
    cells = made_up("none", 8, 8).assign(**human)
    scores = {"mauve": 0.86, "ppl": 5.0, "self_bleu": None, "distinct_3": 0.77}
    stored = SimpleNamespace(decoys=lambda setup, seed: [{"decoy": "cycle", "seed": seed, **scores}])
    row = decoys_table(cells, stored).set_index("decoy").loc["cycle"]
    assert (row["fools"], row["caught_by"]) == ("mauve, ppl", "distinct_3")


def test_a_study_scores_its_decoys_once_apart_from_its_cells_and_they_are_verified(tmp_path):
    study = Study(tmp_path, strategies=["none"], steps=[2], samples=40, generate_tokens=32).score()
    table, (shard,), store = table_of(study), study.plan.score_shards, study.store
    assert list(table.index) == [*DECOYS, "human"] and set(study.cells()["strategy"]) == {"none"}
    assert table.loc["human", "ppl"] == study.cells()["ppl_human"].item()
    assert "bigram_kl" in table.loc["common words", "caught_by"] and "self_bleu" in table.loc["copied half", "fools"]
    steps, prompts = Chain.load(store.chain(shard.prompts.corpus)).transitions, prompts_of(shard, store).prompts
    paths = np.array([each.prefix_ids[-1:] + each.reference_ids[:4] * 8 for each in prompts])
    assert table.loc["cycle", "ppl"] == pytest.approx(np.exp(-np.log(steps[paths[:, :-1], paths[:, 1:]]).mean()))

    before = modification_times(store.root / "decoys")
    study.score_samples()
    assert modification_times(store.root / "decoys") == before

    def faults():
        findings = Findings()
        check_scores(store, scored_shards(store, study.plan.record), findings, lambda share: None, "archive")
        return findings.faults

    assert faults() == []
    (file,), manifest = before, store.manifest("score", shard.stem)
    (rows, provenance), (files, _) = read_table(file), read_manifest(manifest, store)
    details = json.loads(manifest.read_text())
    write_table(file, rows.drop_columns("ppl").append_column("ppl", [[1.0] * 3]), provenance)
    write_manifest(manifest, store, files, {name: details[name] for name in ("shard", "cells", "budgets")})
    assert len(faults()) == 3 and "decoy common words: ppl is 1.0" in faults()[0]


def test_decoys_that_fail_cost_the_study_nothing_and_are_tried_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(TextScorer, "decoys", lambda self: 1 / 0)
        study = Study(tmp_path).score()
    (shard,) = study.plan.score_shards
    assert len(study.cells()) == 2 and "could not be scored" in table_of(study).loc["cycle", "notes"]
    assert has_work(study.jobs, shard)
    assert study.store.manifest("score", shard.stem) in [each.file for each in stale_files(study.jobs, "test")]
    study.score_samples()
    assert study.total("cells_scored", "score") == 0 and table_of(study).loc["cycle", "ppl"] > 0


def test_a_store_from_before_the_divergence_is_scored_again_and_not_generated(tmp_path):
    study = Study(tmp_path).score()
    expected, samples = study.cells()["bigram_kl"].tolist(), modification_times(study.store.root / "samples")
    for file in (study.store.root / "scores").rglob("*.parquet"):
        rows, provenance = read_table(file)
        write_table(file, rows.drop_columns(["bigram_kl", "bigram_kl_human"]), provenance)
    assert study.score().cells()["bigram_kl"].tolist() == expected
    assert modification_times(study.store.root / "samples") == samples
