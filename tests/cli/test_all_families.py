import shutil

import pandas as pd
import pytest
from support.families import FAMILIES, save_adapter
from support.plugins import save_plugin
from support.studies import read_samples


@pytest.mark.usefixtures("jobs_in_process")
def test_every_family_goes_through_care_eval_run(
    tmp_path, family_folder, masked_lm, gpt2, corpus, command, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for family in FAMILIES:
        shutil.copytree(family_folder(family), tmp_path / family)
    save_adapter(tmp_path / "soft", tmp_path / "dream")
    models = [f"diffullama-7b={family}" if family == "diffullama" else family for family in FAMILIES]
    status, output, errors = command(
        *("run", "--model", *models, "soft", "sm-dream-7b", "mine", "--plugin", save_plugin(tmp_path, masked_lm)),
        *("--strategy", "none", "high_entropy", "--steps", 6, "--unmask_temp", 0.25, "--seeds", 1, "--data", corpus),
        *("--samples", 4, "--prefix_tokens", 4, "--generate_tokens", 12, "--evaluator", gpt2, "--featurizer", "ngram"),
        *("--products", "cells"),
    )
    assert status == 0, errors
    assert "Not run: sm-dream-7b has no published weights" in output
    cells = pd.read_parquet(tmp_path / "outputs/tables/cells.parquet")
    assert cells.groupby("model")["nfe"].agg(list).to_dict() == {name: [6, 12] for name in [*FAMILIES, "soft", "mine"]}
    assert cells["ppl"].notna().all()
    assert not read_samples(tmp_path / "outputs/store")["text"].str.contains("mask[|>]").any()
