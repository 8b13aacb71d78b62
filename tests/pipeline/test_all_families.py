import shutil

import pandas as pd
from support.families import FAMILIES, save_adapter
from support.plugins import save_plugin
from support.studies import care_eval, read_samples


def test_every_family_goes_through_care_eval_run(tmp_path, family_folder, masked_lm, gpt2, corpus):
    for family in FAMILIES:
        shutil.copytree(family_folder(family), tmp_path / family)
    save_adapter(tmp_path / "soft", tmp_path / "dream")
    models = [f"diffullama-7b={family}" if family == "diffullama" else family for family in FAMILIES]
    done = care_eval(
        *("run", "--model", *models, "soft", "sm-dream-7b", "mine", "--plugin", save_plugin(tmp_path, masked_lm)),
        *("--strategy", "none", "high_entropy", "--steps", 6, "--unmask_temp", 0.25, "--seeds", 1, "--data", corpus),
        *("--samples", 4, "--prefix_tokens", 4, "--generate_tokens", 12, "--evaluator", gpt2, "--featurizer", "ngram"),
        *("--products", "cells"),
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert "Not run: sm-dream-7b has no published weights" in done.stdout
    cells = pd.read_parquet(tmp_path / "outputs/tables/cells.parquet")
    assert cells.groupby("model")["nfe"].agg(list).to_dict() == {name: [6, 12] for name in [*FAMILIES, "soft", "mine"]}
    assert cells["ppl"].notna().all()
    assert not read_samples(tmp_path / "outputs/store")["text"].str.contains("mask[|>]").any()
