import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.checkpoints import save_gpt2, save_masked_lm
from support.studies import Study, modification_times
from transformers import AutoModelForMaskedLM

from care_eval.errors import UserError
from care_eval.metrics import networks
from care_eval.stages import generate
from care_eval.stages.report.draw import draw_figure
from care_eval.stages.report.summarize import summarize
from care_eval.stages.report.tabulate import derive_table
from care_eval.store.files import read_table, write_table
from care_eval.store.samples import CellWriter

PROMISED = (
    "model task strategy steps unmask_temp token_temp seed n n_accepted acceptance nfe remasks mauve mauve_pooled "
    "mauve_unfiltered mauve_human ppl ppl_human self_bleu distinct_3 entropy score notes"
)


@pytest.fixture(params=["markov", "network"])
def grid(request, masked_lm, corpus):
    model = "markov" if request.param == "markov" else str(masked_lm)
    return {"models": [model], "data": str(corpus), "steps": [6, 12], "unmask_temp": [0, 0.5]}


@pytest.fixture
def network_study(masked_lm, gpt2, corpus):
    def build(outputs, top=None, evaluator=gpt2, **grid):
        scorers = {"evaluator": str(evaluator), "featurizer": str(gpt2)}
        return Study(outputs, top, scorers, **({"models": [str(masked_lm)], "data": str(corpus)} | grid))

    return build


def build_products(study):
    for name in study.plan.record.tables[1:]:
        derive_table(study.layout, study.record, name)
    for name in study.plan.record.figures:
        # Its graph comes from the Snakefile.
        if name != "workflow":
            draw_figure(study.layout, study.record, name)
    summarize(study.layout, study.record)


def test_batch_size_cache_and_sharding_change_no_sample_and_no_count(tmp_path, grid):
    plain = Study(tmp_path / "plain", **grid).generate(batch_size=1, cache_mb=0)
    assert plain.total("passes_run") == plain.total("nfe") == plain.samples()["nfe"].sum()
    finest = {"shard_by": ["model", "task", "seed", "unmask_temp", "strategy", "steps"]}
    for name, top, options in [("batched", None, {"batch_size": 4}), ("sharded", finest, {})]:
        other = Study(tmp_path / name, top, **grid).generate(**options)
        pd.testing.assert_frame_equal(other.samples(), plain.samples())
        assert other.total("nfe") == plain.total("nfe") > other.total("passes_run")


def test_an_interrupted_shard_resumes_at_another_batch_size_and_repeats_no_saved_batch(tmp_path, grid, monkeypatch):
    whole = Study(tmp_path / "whole", **grid).generate()
    save, saved = CellWriter.save, []

    def save_five_batches(self, rows, runtime):
        if len(saved) == 5:
            raise KeyboardInterrupt
        saved.append(sum(row["nfe"] for row in rows))
        save(self, rows, runtime)

    study = Study(tmp_path / "resumed", **grid)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CellWriter, "save", save_five_batches)
        study.generate(batch_size=2)
    study.generate(batch_size=3)
    pd.testing.assert_frame_equal(study.samples(), whole.samples())
    assert study.total("nfe") == whole.total("nfe") - sum(saved)
    assert not list(study.store.root.glob("parts/*"))


def test_stored_cells_load_no_model_and_a_damaged_one_is_made_again(tmp_path, grid, monkeypatch):
    study = Study(tmp_path, **grid).generate()
    before = study.samples()
    with monkeypatch.context() as patch:
        patch.setattr(generate, "load_generator", None)
        assert study.generate().total("cells_computed") == 0
    study.store.samples(study.plan.cells[0]).write_bytes(b"PAR1")
    assert study.generate().total("cells_computed") == 1
    pd.testing.assert_frame_equal(study.samples(), before)


def test_samples_of_another_revision_are_not_mixed_in(tmp_path):
    study = Study(tmp_path).generate()
    path = study.store.samples(study.plan.cells[0])
    table, provenance = read_table(path)
    write_table(path, table, provenance | {"revisions": {**provenance["revisions"], "corpus": "older"}})
    with pytest.raises(UserError, match=r"revision older of the corpus, but this run has 0\.1\.2"):
        study.generate()


def test_the_cells_table_agrees_with_the_samples(tmp_path, network_study, gpt2):
    study = network_study(tmp_path, samples=24, steps=[12, 24]).score()
    cells, samples = study.cells().set_index(["strategy", "steps"], drop=False), study.samples()
    assert set(PROMISED.split()) <= set(cells.columns)
    evaluator = networks.load_evaluator(gpt2, "tiny")
    for cell, own in samples.groupby(["strategy", "steps"]):
        own, row = own[own["text"].str.strip() != ""], cells.loc[cell]
        nll, tokens = evaluator.likelihoods(own["prefix"].tolist(), own["text"].tolist())
        assert row["ppl"] == pytest.approx(np.exp(nll.sum() / tokens.sum()))
        assert (row["n"], row["n_accepted"], row["nfe"]) == (24, len(own), own["nfe"].mean())
    assert cells[["mauve", "mauve_pooled", "mauve_unfiltered", "mauve_human"]].stack().between(0, 1).all()
    assert "saturated" in cells.loc[("none", 24), "notes"]
    assert "samples identical to none at 24 steps" in cells.loc[("none", 12), "notes"]
    assert "| human " in study.layout.table("test", "cells", "md").read_text()


def test_one_load_scores_all_cells_and_another_evaluator_reuses_samples_and_features(
    tmp_path, network_study, monkeypatch
):
    load, loads = networks.load_network, []
    monkeypatch.setattr(networks, "load_network", lambda *given, **more: loads.append(1) or load(*given, **more))
    first = network_study(tmp_path / "out", steps=[4, 8]).score()
    ppl, store = first.cells()["ppl"], first.store.root
    kept = modification_times(store / "samples") | modification_times(store / "features")
    assert len(loads) == 1
    assert len(modification_times(store / "features")) == 4 + 2 + 3, "each cell, both sets of references, each decoy"

    second = network_study(tmp_path / "out", evaluator=save_gpt2(tmp_path / "other", seed=1), steps=[4, 8]).score()
    assert len(loads) == 2
    assert modification_times(store / "samples") | modification_times(store / "features") == kept
    assert (second.cells()["ppl"] != ppl).all()


def test_a_model_that_only_ends_its_text_gets_reasons_and_no_metrics(tmp_path, network_study, masked_lm):
    folder = shutil.copytree(masked_lm, tmp_path / "silent")
    network = AutoModelForMaskedLM.from_pretrained(folder)
    network.lm_head.bias.data[2] = 100
    network.save_pretrained(folder)
    study = network_study(tmp_path / "out", models=[str(folder)], seeds=[1, 2], unmask_temp=[0, 1]).score()
    build_products(study)
    cells = study.cells()
    assert cells[["acceptance", "n_empty", "ended_early"]].drop_duplicates().values.tolist() == [[0, 6, 1]]
    assert cells[["mauve", "ppl", "self_bleu", "entropy"]].isna().all(axis=None)
    assert cells["notes"].str.contains("rejected every text").all()
    assert read_table(study.layout.table("test", "cells"))[0]["ppl"].null_count == 8

    top = {"models": {"remedied": {"source": str(folder), "suppress_eos": True}}}
    cells = network_study(tmp_path / "out", top, models=["remedied"]).score().cells()
    assert (cells["acceptance"] == 1).all()
    assert cells["suppress_eos"].all()
    assert cells["notes"].str.contains("end-of-text tokens were suppressed").all()


def test_a_remasking_cell_that_remasks_nothing_is_flagged(tmp_path):
    cells = Study(tmp_path, steps=[8, 60], strategies=["random"]).score().cells()
    assert cells["notes"].str.contains("nothing was remasked").tolist() == [False, True]


def test_two_folders_of_one_name_stay_two_models(tmp_path, network_study):
    folders = [str(save_masked_lm(tmp_path / run / "final", seed=seed)) for seed, run in enumerate("ab")]
    cells = network_study(tmp_path / "out", models=folders).score().cells()
    assert cells["model"].nunique() == 2
    assert cells["model"].tolist() == [f"final@{revision[:8]}" for revision in cells["model_revision"]]


def test_markup_in_a_name_stays_text_and_a_rebuild_gives_the_same_bytes(tmp_path, network_study, masked_lm):
    folder = shutil.copytree(masked_lm, tmp_path / r"<b>$\x{a}_&|*")
    study = network_study(tmp_path / "out", models=[str(folder)], seeds=[1, 2], unmask_temp=[0, 1]).score()
    build_products(study)
    files = [*(tmp_path / "out").glob("figures/*"), *(tmp_path / "out").glob("tables/*")]
    before = [file.read_bytes() for file in files]
    build_products(study.score())
    assert len(files) == 2 * (len(study.plan.record.figures) - 1) + 4 * len(study.plan.record.tables)
    assert [file.read_bytes() for file in files] == before
    latex = r"\textless{}b\textgreater{}\$\textbackslash{}x\{a\}\_\&\textbar{}{*}"
    assert latex in study.layout.table("test", "anova", "caption.tex").read_text().replace(r"\allowbreak{}", "")
    assert r"\<b\>\$\\x{a}\_\&\|\*" in study.layout.table("test", "anova", "md").read_text()


def test_every_stored_file_says_how_it_was_made(tmp_path, network_study):
    study = network_study(tmp_path).score()
    files = list(study.store.root.rglob("*.parquet"))
    assert {file.relative_to(study.store.root).parts[0] for file in files} >= {
        "samples",
        "prompts",
        "features",
        "scores",
    }
    for file in files:
        provenance = read_table(file)[1]
        assert {"format_version", "settings", "revisions", "libraries"} <= set(provenance), file
    assert json.loads(study.record.read_text())["format_version"] == 1


def test_entropy_stops_at_the_end_token_like_every_other_metric(tmp_path, network_study, masked_lm):
    folder = shutil.copytree(masked_lm, tmp_path / "brief")
    network = AutoModelForMaskedLM.from_pretrained(folder)
    network.lm_head.bias.data[2] = 5
    network.save_pretrained(folder)
    study = network_study(tmp_path / "out", models=[str(folder)], strategies=["random_order"], samples=12).score()
    kept = [ids[: ids.index(2)] if 2 in ids else ids for ids in study.samples().query("text != ''")["token_ids"]]
    assert 0 < min(map(len, kept)) < 6
    expected = np.mean([stats.entropy(np.unique(ids, return_counts=True)[1]) for ids in kept])
    assert study.cells()["entropy"].item() == pytest.approx(expected)


def test_a_renamed_data_file_is_still_one_corpus(tmp_path, corpus):
    Study(tmp_path / "out", data=str(corpus), strategies=["none"]).score()
    study = Study(tmp_path / "out", data=str(shutil.copy(corpus, tmp_path / "renamed.jsonl"))).score()
    assert study.total("cells_scored", "score") == 1
    assert study.cells()["corpus"].tolist() == ["renamed.jsonl"] * 2


def test_a_score_follows_its_readings_when_they_are_made_anew(tmp_path, network_study):
    study = network_study(tmp_path).score()
    before = study.cells()["ppl_human"]
    for path in study.store.root.glob("likelihoods/*/*"):
        table, provenance = read_table(path)
        write_table(path, table.set_column(0, "nll", [table["nll"].to_numpy() * 2]), provenance)
    assert study.score().cells()["ppl_human"].tolist() == pytest.approx((before**2).tolist())
