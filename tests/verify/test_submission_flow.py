"""The authors' three commands and then `verify`, with real networks."""

import json
import shutil

import jsonschema
import pandas as pd
import pytest
import torch
from support.paths import ROOT
from support.studies import modification_times

from care_eval.verify.submissions.entries import Receipts, load_entry

CONFIG = {
    "submission_metadata": {
        "care_version": "1.0",
        "submission_date": "2026-05-01",
        "submitter": "anonymous",
        "paper_title": "",
        "paper_url": None,
        "code_url": "https://example.org/code",
    },
    "model": {
        "name": "RoBERTa base",
        "family": "BERT",
        "architecture": "encoder",
        "backbone": "RoBERTa",
        "checkpoint_id": "FacebookAI/roberta-base",
        "parameter_count_B": 0.125,
        "license": "MIT",
    },
    "strategy": {
        "name": "high_entropy",
        "type": "remasking",
        "description": "Remasks where the entropy is highest.",
        "extra_forward_pass_per_step": True,
        "remasking_fraction": 0.3,
    },
    "evaluation": {
        "tasks": [{"name": "sotu_prefix", "prefix_tokens": 4, "generate_tokens": 6}],
        "steps_sweep": [3],
        "unmask_temp_sweep": [0.25],
        "seeds": [7],
        "harness_commit": "main",
    },
    "hardware": {"gpu_type": "Z9000", "num_gpus": None, "cuda_version": None, "torch_version": torch.__version__},
    "reproducibility": {"deterministic": True, "random_seed": 7, "notes": ""},
    "artifacts": {
        "raw_outputs_path": "./outputs/",
        "metrics_path": "./metrics/",
        "submission_bundle": "./submission.json",
    },
}


@pytest.mark.usefixtures("jobs_in_process")
def test_run_metrics_bundle_and_verify(command, tmp_path, monkeypatch):
    work, sent, receipts = tmp_path / "work", tmp_path / "sent", tmp_path / "receipts"
    work.mkdir()
    monkeypatch.chdir(work)
    (work / "model_config.json").write_text(json.dumps(CONFIG))
    small = ["--samples", 8, "--evaluator", "distilgpt2", "--featurizer", "distilgpt2", "--products", "cells"]

    status, _, errors = command("run", "--config", "model_config.json", *small)
    assert status == 0, errors
    [contradiction] = [line for line in errors.splitlines() if line.startswith("Contradiction")]
    assert "hardware.gpu_type is declared as Z9000" in contradiction
    samples = modification_times(work / "outputs/store/samples")
    shutil.rmtree("metrics")
    assert command("metrics", "--config", "model_config.json", "--outputs", "./outputs/")[0] == 0
    assert modification_times(work / "outputs/store/samples") == samples
    status, output, errors = command("bundle")
    assert (status, errors) == (0, contradiction + "\n")
    assert "[x] the baseline none" in output
    assert "[ ] three or more seeds" in output

    submission = json.loads((work / "submission.json").read_text())
    jsonschema.validate(submission, json.loads((ROOT / "schema/submission.schema.json").read_text()))
    assert json.loads((work / "metrics/metrics.json").read_text())["results"] == submission["results"]
    means = {
        result["strategy"]: {k: v["mean"] for k, v in result["metrics"].items()} for result in submission["results"]
    }
    # The protocol's formulas: T, and 2T - W + 1.
    assert {name: mean["nfe"] for name, mean in means.items()} == {"none": 3, "high_entropy:fraction=0.3": 7}
    table = pd.read_parquet("outputs/tables/cells.parquet")
    assert [mean["ppl"] for mean in means.values()] == pytest.approx(table["ppl"].tolist())
    assert {(result["model"], result["conditions"]["evaluator"]) for result in submission["results"]} == {
        ("roberta-base", "distilgpt2")
    }

    shutil.copytree(work, sent, ignore=shutil.ignore_patterns("outputs", "metrics", "model_config.json"))
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(work)
    before = modification_times(sent)
    for flags, tier in (([], "self-evaluated"), (["--rerun", "--batch_size", 3], "verified")):
        status, output, errors = command("verify", sent / "submission.json", "--receipts", receipts, *flags)
        assert status == 0, output + errors
        assert f"Tier: {tier}." in output
        assert load_entry(sent / "submission.json", Receipts(receipts)).tier == tier
    assert "16 of 16 samples" in output
    assert modification_times(sent) == before
