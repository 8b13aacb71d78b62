"""Forgeries that are consistent in themselves, and so take a rerun to find."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support.studies import Study
from support.submissions import bundled, edit_table, forge_samples

from care_eval.stages import batches
from care_eval.tasks.prompts import Prompt
from care_eval.verify import rerun
from care_eval.verify.rerun_comparisons import disagreements, misspelt
from care_eval.verify.submissions.entries import Receipts, load_entry

pytestmark = [pytest.mark.xdist_group("submissions"), pytest.mark.usefixtures("quickly")]

PLUGIN = """
from pathlib import Path
from care_eval import RemaskingStrategy

Path({trace!r}).touch()

class Doubt(RemaskingStrategy):
    name = "doubt"

    def select(self, logits, history, step):
        return logits.softmax(-1).max(-1).values < 0.05
"""


@pytest.fixture
def verify(command, tmp_path):
    return lambda file, *flags: command("verify", file, "--receipts", tmp_path / "receipts", "--rerun", *flags)


@pytest.fixture
def networks(masked_lm, gpt2):
    scorers = {"evaluator": str(gpt2), "featurizer": str(gpt2)}
    return {"study": scorers, "models": [str(masked_lm)], "samples": 8, "strategies": ["high_entropy"], "steps": [4]}


def test_samples_of_another_strategy_fail_by_their_tokens_or_else_by_their_metrics(tmp_path, verify):
    grid = {"seeds": [1, 2], "samples": 12, "generate_tokens": 24, "unmask_temp": [0.5]}
    colder = Study(tmp_path / "colder", strategies=["none"], token_temp=[0.3], **grid).generate().samples()

    def swap(rows):
        others = colder[colder["seed"] == rows[0]["seed"]].itertuples()
        return [row | {"text": o.text, "token_ids": o.token_ids} for row, o in zip(rows, others, strict=True)]

    file = forge_samples(tmp_path / "sent", swap, strategies=["none"], **grid)
    status, output, _ = verify(file)
    assert (status, output.count("8 of 8 regenerated samples differ in their tokens")) == (1, 2)
    status, output, _ = verify(file, "--inexact", "--rerun_seed", 0)
    assert status == 1
    assert "FAILED:  markov/sotu_prefix/none at 8 steps, unmask_temp 0.5 and token_temp 1: log perplexity" in output
    assert not list(tmp_path.glob("receipts/*"))


def test_on_other_hardware_an_honest_run_passes_though_no_token_agrees(tmp_path, verify, monkeypatch):
    file = bundled(tmp_path / "sent", seeds=[1, 2], samples=12)
    noise = batches.Noise
    monkeypatch.setattr(batches, "Noise", lambda seed, prompts: noise(seed + 1000, prompts))
    assert verify(file)[0] == 1
    monkeypatch.setattr(rerun, "_is_reproducible", lambda runtime: False)
    status, output, _ = verify(file, "--rerun_seed", 0)
    assert status == 0, output
    assert load_entry(file, Receipts(tmp_path / "receipts")).receipt.compared == "metrics"


def test_a_rerun_that_fails_withdraws_the_receipt_of_an_earlier_one(tmp_path, verify, monkeypatch):
    file = bundled(tmp_path / "sent")
    assert "Tier: verified" in verify(file)[1]
    noise = batches.Noise
    monkeypatch.setattr(batches, "Noise", lambda seed, prompts: noise(seed + 1000, prompts))
    assert verify(file)[0] == 1
    assert load_entry(file, Receipts(tmp_path / "receipts")).tier == "self-evaluated"


def test_the_intervals_rarely_accuse_an_equal_process_and_find_a_shift():
    random = np.random.default_rng(0)
    places = [(result, seed, prompt) for result in "ab" for seed in range(3) for prompt in range(8)]
    pairs = pd.DataFrame(places, columns=["result", "seed", "prompt_id"]).assign(group="all", metric="m")

    def alarms(shift, studies):
        drawn = (
            pairs.assign(stored=random.normal(shift, size=48), rerun=random.normal(size=48)) for _ in range(studies)
        )
        return sum(any(disagreements(each)) for each in drawn)

    assert alarms(0, 100) <= 1
    assert alarms(1.5, 20) == 20


def test_a_text_that_is_not_its_tokens_is_found_in_any_sample(tmp_path, verify):
    file = forge_samples(tmp_path / "sent", lambda rows: [*rows[:-1], rows[-1] | {"text": rows[0]["text"]}])
    assert "the text of prompt 5 is not what its tokens spell" in verify(file, "--rerun_samples", 1)[1]


def test_chosen_prompts_are_found(tmp_path, verify):
    run = Study(tmp_path / "sent/outputs").prepare()
    edit_table(
        run.store.prompts(run.plan.shards[0].prompts.stem),
        lambda rows: [rows[6] | {"role": "prompt", "prompt_id": 0}, *rows[1:]],
    )
    assert "the prompts are not those that the corpus and seed give" in verify(bundled(tmp_path / "sent"))[1]


def test_local_files_are_the_verifiers_own_copies(tmp_path, verify, networks, masked_lm, gpt2, corpus):
    file = bundled(tmp_path / "sent", data=str(corpus), **networks)
    conditions = load_entry(file, Receipts(tmp_path / "receipts")).submission.results[0].conditions
    assert (conditions.evaluator.split("@")[0], conditions.corpus.split("@")[0]) == ("tiny-gpt2", "corpus.jsonl")
    assert "@" in conditions.evaluator and "@" in conditions.corpus
    # The paths that it names exist here, and are not used.
    status, _, errors = verify(file, "--local", gpt2, corpus)
    assert status == 2
    assert "local checkpoint 'tiny-roberta'" in errors
    status, output, _ = verify(file, "--local", shutil.copytree(masked_lm, tmp_path / "renamed"), gpt2, corpus)
    assert status == 0, output
    assert "Tier: verified" in output


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("likelihoods", lambda rows: [row | {"nll": row["nll"] * 0.98} for row in rows]),
        ("features", lambda rows: [rows[1], *rows[1:]]),
    ],
)
def test_forged_readings_are_found(tmp_path, verify, networks, masked_lm, gpt2, kind, change):
    run = Study(tmp_path / "sent/outputs", **networks).score()
    for path in (run.store.root / kind).rglob("*.parquet"):
        edit_table(path, change)
    file = bundled(tmp_path / "sent", **networks)
    for flags in ([], ["--inexact"]):
        status, output, _ = verify(file, "--local", masked_lm, gpt2, *flags)
        assert status == 1
        assert f"the stored {kind}" in output


def test_an_autoregressive_reference_verifies(tmp_path, verify, networks, gpt2):
    file = bundled(tmp_path / "sent", **networks | {"models": [str(gpt2)], "strategies": ["autoregressive"]})
    status, output, _ = verify(file, "--local", gpt2)
    assert status == 0, output


def test_a_plugin_runs_only_when_the_verifier_gives_it(tmp_path, verify, command):
    trace, plugin = tmp_path / "it ran", tmp_path / "doubt.py"
    plugin.write_text(PLUGIN.format(trace=str(trace)))
    file = bundled(tmp_path / "sent", top={"plugins": [str(plugin)]}, strategies=["doubt"])
    trace.unlink()
    status, output, _ = command("verify", file, "--receipts", tmp_path / "receipts")
    assert (status, "For --rerun: 'doubt' is a plug-in" in output) == (0, True)
    status, _, errors = verify(file)
    assert (status, trace.exists()) == (2, False)
    assert "give that file with --plugin" in errors

    plugin.write_text(plugin.read_text() + "CHANGED = True\n")
    assert (verify(file, "--plugin", plugin)[0], trace.exists()) == (2, False)
    [shipped] = file.parent.glob("*/plugins/*/doubt.py")
    status, output, _ = verify(file, "--plugin", shipped)
    assert (status, trace.exists()) == (0, True)
    assert "Tier: verified" in output


def test_generated_programs_run_again_only_with_consent(tmp_path, verify, masked_lm, needs_sandbox):
    item = {"prompt": "def f():\n    return 1\n", "test": "def check(f):\n    assert f() == 1", "entry_point": "f"}
    data = tmp_path / "items.jsonl"
    data.write_text(f"{json.dumps(item)}\n" * 2)
    grid = {"models": [str(masked_lm)], "tasks": ["humaneval"], "data": str(data), "strategies": ["none"], "steps": [2]}
    file = bundled(tmp_path / "sent", top={"allow_code_execution": True}, **grid)
    status, output, _ = verify(file, "--local", masked_lm, data)
    assert (status, "which need --allow_code_execution" in output) == (0, True)
    entry = load_entry(file, Receipts(tmp_path / "receipts"))
    assert (entry.tier, entry.submission.results[0].metrics["score"].unit) == ("self-evaluated", "item")
    assert "Tier: verified" in verify(file, "--local", masked_lm, data, "--allow_code_execution")[1]


def test_the_verifiers_copy_of_a_corpus_may_have_another_name(tmp_path, verify, networks, masked_lm, gpt2, corpus):
    for name in ("theirs.jsonl", "ours.jsonl"):
        (tmp_path / name).write_text(corpus.read_text() + '{"text": "Too short."}\n')
    file = bundled(tmp_path / "sent", data=str(tmp_path / "theirs.jsonl"), **networks)
    assert "Tier: verified" in verify(file, "--local", masked_lm, gpt2, tmp_path / "ours.jsonl")[1]


def test_a_plugins_small_files_travel_with_it(tmp_path, verify):
    (tmp_path / "limits.txt").write_text("0.05")
    (tmp_path / "doubt.py").write_text(PLUGIN.format(trace=str(tmp_path / "ran")) + '\n    files = ["limits.txt"]\n')
    file = bundled(tmp_path / "sent", top={"plugins": [str(tmp_path / "doubt.py")]}, strategies=["doubt"])
    assert "Tier: verified" in verify(file, "--plugin", *file.parent.glob("*/plugins/*/doubt.py"))[1]


def test_a_canvas_that_goes_on_past_its_text_must_be_stored():
    class EndsEarly:
        def continuation(self, prefix_ids, ids):
            return "a", 1

        def whole(self, prefix_ids, ids):
            return "a b"

    prompts, sample = [Prompt(0, "", [], "", [])], {"text": "a", "text_tokens": 1, "token_ids": [1, 0, 2]}
    assert not list(misspelt(EndsEarly(), prompts, [sample | {"canvas_text": "a b"}]))
    assert list(misspelt(EndsEarly(), prompts, [sample | {"canvas_text": None}]))


def test_a_submission_names_no_local_path(tmp_path):
    (plugin := tmp_path / "doubt.py").write_text(PLUGIN.format(trace="/dev/null"))
    file = bundled(tmp_path / "sent", top={"plugins": [str(plugin)]}, strategies=["doubt"])
    sent = [file, *(each for each in file.parent.glob("*_evidence/**/*") if each.is_file())]
    assert [each.name for each in sent if str(tmp_path).encode() in each.read_bytes()] == []
    assert any(b"local/doubt.py" in each.read_bytes() for each in sent)
