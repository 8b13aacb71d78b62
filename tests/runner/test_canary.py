import errno
import fcntl
import json
import shutil
import time

import pytest
import torch
from support.families import save_adapter
from support.plugins import save_plugin
from support.simulated_cuda import NAME, simulated_cuda
from support.studies import Study

from care_eval.errors import UserError
from care_eval.metrics import networks, sandbox
from care_eval.models.network import NetworkDenoiser
from care_eval.planning.demand import Measured
from care_eval.runner import canary_job, slurm
from care_eval.runner.canary import judge_canaries, measured_speed, plan_canaries
from care_eval.store.locks import locked
from care_eval.study.declarations.family import FAMILIES

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="simulates a GPU")

GPU = {"gpu": 1}
CODE = {"prompt": "def f():\n", "test": "def check(f):\n    assert f() == 1", "entry_point": "f"}


def canary_of(study, placement=GPU):
    (canary,) = plan_canaries(study.jobs, "test", lambda job: placement).values()
    return canary


def try_node(study, holding=True):
    report, planned = study.layout.outputs / "report.json", canary_of(study).canary
    with locked(study.store.lock(planned.held_lock if holding else "another"), "the study"):
        canary_job.run_canary(study.layout, planned, report)
    found = json.loads(report.read_text())
    judge_canaries(study.layout, [report], study.layout.outputs / "verdict.json")
    return found


@pytest.fixture
def study_of(tmp_path, family_folder, masked_lm, gpt2, corpus):
    def make(**grid):
        models = {"models": [str(family_folder("llada")), "causal", "markov"], "data": str(corpus)}
        top = {"models": {"causal": {"source": str(gpt2), "family": "autoregressive"}}}
        return Study(tmp_path / "out", top, {"evaluator": str(gpt2), "featurizer": str(masked_lm)}, **models | grid)

    return make


def test_a_passed_probe_is_not_repeated_but_for_a_new_model_or_other_nodes(study_of, masked_lm):
    study = study_of().prepare()
    assert len(canary_of(study).due) == 5
    with simulated_cuda():
        assert try_node(study)["notes"] == []
    assert f"{NAME} with 80 GB" in next(study.store.root.glob("canary/generate/llada*")).read_text()
    assert not (study.store.root / "samples").exists()
    assert not canary_of(study_of(seeds=[1, 2], steps=[3], strategies=["random"])).due
    assert [probe.name for probe in canary_of(study_of(models=[str(masked_lm)])).canary.probes] == ["tiny-roberta"]
    assert len(canary_of(study, GPU | {"slurm_partition": "other"}).due) == 5


@pytest.mark.parametrize("family", [*FAMILIES, "soft masks", "plugin", "markov", "markov-block"])
def test_every_family_passes(tmp_path, family, family_folder, masked_lm, gpt2, corpus):
    top = {}
    if family == "plugin":
        top, family = {"plugins": [str(save_plugin(tmp_path, masked_lm))]}, "mine"
    elif family == "soft masks":
        save_adapter(tmp_path / "adapter", dream := family_folder("dream"))
        entry = {"source": str(dream), "adapter": str(tmp_path / "adapter"), "soft_masking": True}
        top, family = {"models": {"own": entry}}, "own"
    elif family in FAMILIES:
        source = {"masked_lm": masked_lm, "autoregressive": gpt2}.get(family) or family_folder(family)
        top, family = {"models": {"own": {"source": str(source), "family": family}}}, "own"
    # Three blocks of the longest kind, with a budget that some cannot meet.
    grid = {"generate_tokens": 70, "steps": [70], "nfe": [20], "samples": 2, "data": str(corpus)}
    scorers = {"evaluator": str(gpt2), "featurizer": str(gpt2)}
    study = Study(tmp_path / "out", top, scorers, models=[family], **grid).prepare()
    with simulated_cuda():
        assert try_node(study)["faults"] == []
    assert not canary_of(study).due
    jobs = study.jobs.generation_and_scoring("test")
    assert all(measured_speed(study.store, job, GPU).seconds_per_token > 0 for job in jobs)


def test_one_model_in_both_roles_is_loaded_once_and_tried_in_each(tmp_path, masked_lm, gpt2, corpus, monkeypatch):
    scorers = {"evaluator": str(gpt2), "featurizer": str(gpt2)}
    study = Study(tmp_path, None, scorers, models=[str(masked_lm)], data=str(corpus)).prepare()

    def too_large(self, texts):
        raise UserError("The features do not fit.")

    monkeypatch.setattr(networks, "load_featurizer", None)
    monkeypatch.setattr(networks.NetworkFeaturizer, "features", too_large)
    with pytest.raises(UserError, match="The features do not fit"):
        try_node(study)


def test_what_is_stored_needs_no_probe(tmp_path):
    study = Study(tmp_path).generate()
    assert [probe.name for probe in canary_of(study).canary.probes] == ["scoring"]
    assert not canary_of(study.score_samples()).due


def test_it_names_everything_that_is_wrong_and_keeps_what_passed(tmp_path, masked_lm, family_folder, monkeypatch):
    (tmp_path / "code.jsonl").write_text(json.dumps(CODE))
    torn = shutil.copytree(masked_lm, tmp_path / "torn")
    (torn / "model.safetensors").write_bytes(b"torn")
    models = [str(torn), str(family_folder("dream")), str(masked_lm)]
    study = Study(tmp_path / "out", models=models, tasks=["humaneval"], data=str(tmp_path / "code.jsonl")).prepare()
    hidden = NetworkDenoiser.hidden

    def too_large_for_dream(self, canvas, context):
        if self.framing.shift and canvas.length == 12:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return hidden(self, canvas, context)

    monkeypatch.setattr(NetworkDenoiser, "hidden", too_large_for_dream)
    monkeypatch.setattr(sandbox.shutil, "which", lambda name: None)
    with simulated_cuda(gigabytes=16), pytest.raises(UserError) as error:
        try_node(study)
    first, *faults = str(error.value).splitlines()
    assert first.startswith("No job was queued")
    assert len(faults) == 3
    assert f"torn, on {NAME} with 16 GB: Cannot load" in faults[0]
    assert "dream" in faults[1] and "One prompt alone runs out of memory" in faults[1]
    assert "bwrap is not installed" in faults[2]
    assert [probe.name for probe in canary_of(study).canary.probes] == ["torn", "dream", "the sandbox"]


def test_a_node_without_flock_or_a_working_gpu_passes_nothing(study_of, monkeypatch):
    study, report = study_of().prepare(), study_of().layout.outputs / "report.json"

    def flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    canary_job.run_canary(study.layout, canary_of(study).canary, report)
    store, gpu, *_ = json.loads(report.read_text())["faults"]
    assert ("has no flock" in store, "cannot be used" in gpu) == (True, True)
    assert len(canary_of(study).due) == 5


def test_a_lock_that_does_not_reach_the_node_is_noted(tmp_path, capsys):
    try_node(Study(tmp_path).prepare(), holding=False)
    assert "does not hold across nodes" in capsys.readouterr().err


def test_the_measured_rate_and_load_set_the_time_limit(tmp_path, masked_lm, corpus, monkeypatch):
    """On a clock that only the model moves: a quarter of a second a token, and an hour to load."""
    study = Study(tmp_path, None, {"evaluator": "distilgpt2"}, models=[str(masked_lm)], data=str(corpus)).prepare()
    clock, hidden, load = [0.0], NetworkDenoiser.hidden, canary_job.load_generator

    def slow_pass(self, canvas, context):
        clock[0] += 0.25 * len(canvas.prompts) * 16
        return hidden(self, canvas, context)

    def slow_load(*arguments):
        clock[0] += 3600
        return load(*arguments)

    monkeypatch.setattr(NetworkDenoiser, "hidden", slow_pass)
    monkeypatch.setattr(canary_job, "load_generator", slow_load)
    monkeypatch.setattr(canary_job, "_STARTS", 0)
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    (shard,), planned = study.plan.shards, canary_of(study).canary
    canary_job.run_canary(
        study.layout, planned.model_copy(update={"probes": planned.probes[:1]}), tmp_path / "report.json"
    )
    # Two passes of the self-check and two steps of six prompts come before the timed batch.
    assert measured_speed(study.store, shard, GPU) == Measured(0.25, 3600 + 4 * (2 + 12))
    # Six prompts of 16 tokens take at most 8 + 17 passes each, which is 600 s.
    assert study.jobs.demand(shard, Measured(0.25, 3600)).minutes(1) == 10 + 2 * (60 + 10)
    assert study.jobs.demand(shard).minutes(1) == 11


def test_a_slow_disk_gets_its_time_before_anything_is_measured(tmp_path):
    def minutes(speed):
        study = Study(tmp_path, {"resources": {"disk_mb_per_second": speed}}, models=["llada-8b-base"])
        return study.jobs.demand(study.plan.shards[0]).minutes(1), canary_of(study).minutes(1)

    (job, canary), (quick_job, quick_canary) = minutes(10), minutes(10**6)
    assert job - quick_job == pytest.approx(2 * 16_000 / 10 / 60, abs=1)
    assert canary - quick_canary > job - quick_job


@pytest.mark.parametrize(
    ("partition", "minutes"), [(None, 2 * 1440 + 90), ("short", 30), ("short,day", 720), ("open", None), ("none", None)]
)
def test_a_partitions_time_limit_is_read(tmp_path, monkeypatch, partition, minutes):
    (tmp_path / "sinfo").write_text("#!/bin/sh\necho 'gpu*|2-01:30:00\nshort|30:00\nday|12:00:00\nopen|infinite'\n")
    (tmp_path / "sinfo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert slurm.time_limit.__wrapped__(partition) == minutes
