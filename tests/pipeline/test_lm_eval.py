import json
import sys

import pytest
import yaml
from support.denoisers import run
from support.loading import checkpoint, load

from care_eval.errors import UserError


def test_its_other_tasks_run_with_the_passes_counted(tmp_path, masked_lm, command, monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "items.jsonl").write_text('{"text": "We are"}\n{"text": "The people of"}\n')
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(tmp_path / "items.jsonl")}}}
    tasks = {
        "writes": {"output_type": "generate_until", "doc_to_target": "x", "generation_kwargs": {"until": ["\n\n"]}},
        "picks": {"output_type": "multiple_choice", "doc_to_target": 0, "doc_to_choice": ["here", "the state"]},
        "reads": {"output_type": "loglikelihood_rolling", "doc_to_target": "text"},
    }
    for name, task in tasks.items():
        config = {"task": name, "test_split": "test", "doc_to_text": "text", **data, **task}
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(config))
    options = (
        f"model={masked_lm},strategy=high_entropy:fraction=0.5;block=4,steps=4,generate_tokens=8,likelihood_draws=3"
    )
    status, output, errors = command(
        *("lm-eval", "--model", "care_eval", "--model_args", options, "--batch_size", 2, "--log_samples"),
        *("--tasks", ",".join(str(tmp_path / f"{name}.yaml") for name in tasks), "--output_path", tmp_path / "out"),
    )
    assert status == 0, errors
    counted = json.loads(next((tmp_path / "out").rglob("results_*.json")).read_text())["config"]["nfe"]
    assert counted["writes"] == {"generate_until": {"mean": 10, "total": 20}}
    assert counted["reads"]["loglikelihood_rolling"]["mean"] == 3
    assert counted["picks"]["loglikelihood"]["total"] >= 4 * (3 + 1)
    assert json.dumps(counted["writes"]) in output

    codec = checkpoint(masked_lm).codec
    prompt = codec.encode("We are")
    tokens = run(load(masked_lm), "high_entropy:fraction=0.5,block=4", 8, 4, [prompt], token_temp=0).tokens[0].tolist()
    first = json.loads(next((tmp_path / "out").rglob("samples_writes*")).read_text().splitlines()[0])
    assert first["resps"] == [[codec.continuation(prompt, tokens)[0]]]


def test_mistakes_and_code_outside_the_sandbox_are_refused(command):
    from care_eval.lm_eval_model import CareEvalLM

    with pytest.raises(UserError, match="Did you mean 'steps'"):
        CareEvalLM(model="roberta-base", step=4)
    status, _, errors = command("lm-eval", "--tasks", "humaneval", "--confirm_run_unsafe_code")
    assert (status, "outside any sandbox" in errors) == (2, True)
