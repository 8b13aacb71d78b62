import os
import socket
import threading

import huggingface_hub
import pytest
import torch
from support.studies import Clone, Study

from care_eval.errors import UserError
from care_eval.models import devices
from care_eval.models.resources import gpu_turn
from care_eval.planning import demand
from care_eval.runner import preflight as checks
from care_eval.stages.generate import generate_shard
from care_eval.stages.score import score_shard

BIG = {"models": ["llada-8b-base"], "tasks": ["openwebtext_prefix"]}


@pytest.fixture
def nothing_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def check(study, on_cluster=False, wants_gpus=False):
    jobs = study.jobs
    stems = {"fetch_model": jobs.models, "prompts": jobs.prompt_sets, "generate_shard": jobs.shards}
    checks.preflight(jobs, stems | {"score_shard": jobs.score_shards}, on_cluster, wants_gpus)


@pytest.mark.skipif(devices.find_device().type == "mps", reason="Apple's GPU cannot be hidden")
def test_a_bare_snakemake_on_a_laptop_points_to_the_demo_and_downloads_nothing(tmp_path):
    clone = Clone(tmp_path)
    clone.command = lambda: Clone.command(clone)[:3]
    laptop = {"CUDA_VISIBLE_DEVICES": "", "HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    output = clone.snakemake(succeeds=False, env=os.environ | laptop)
    assert "make demo" in output
    assert "it has no GPU" in output
    assert "Traceback" not in output
    assert not (tmp_path / "hub").exists()
    assert not (tmp_path / "results").exists()


def test_every_missing_model_and_corpus_is_named_at_once(tmp_path, nothing_cached):
    with pytest.raises(UserError) as error:
        check(Study(tmp_path, None, {"evaluator": "llama-3-8b"}, **BIG), on_cluster=True)
    named = [line.split()[4] for line in str(error.value).splitlines() if line.startswith("Cannot get")]
    assert named == [
        "GSAI-ML/LLaDA-8B-Base.",
        "Skylion007/openwebtext.",
        "meta-llama/Meta-Llama-3-8B.",
        "openai-community/gpt2-xl.",
    ]


@pytest.mark.parametrize(
    ("device", "samples", "allow_cpu", "fit"),
    [
        (("cuda", 80, True), 10**6, False, True),
        (("cuda", 24, True), 1, False, True),
        (("cuda", 32, False), 1, False, False),
        (("cuda", 8, True), 1, False, False),
        (("mps", 48, True), 1, False, True),
        (("mps", 48, True), 10**6, False, False),
        (("cpu", 0, True), 1, False, False),
        (("cpu", 0, True), 1, True, True),
    ],
)
def test_which_machines_may_run_a_large_model(tmp_path, nothing_cached, monkeypatch, device, samples, allow_cpu, fit):
    monkeypatch.setattr(devices, "accelerator", lambda: device)
    with pytest.raises(UserError, match="Cannot get" if fit else "not fit"):
        check(Study(tmp_path, {"resources": {"allow_cpu": allow_cpu}}, samples=samples, **BIG))


def test_the_two_scorers_must_fit_the_gpu_together(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "accelerator", lambda: ("cuda", 20, True))
    with pytest.raises(UserError, match="llama-3-8b with gpt2-xl needs a GPU of 24 GB"):
        check(Study(tmp_path, None, {"evaluator": "llama-3-8b"}, **BIG))


def test_a_disk_too_small_for_the_downloads_is_named(tmp_path, nothing_cached, monkeypatch):
    monkeypatch.setattr(checks, "cache_space", lambda: (tmp_path, 5))
    with pytest.raises(UserError, match=r"need 22 GB.*has 5 GB free"):
        check(Study(tmp_path, **BIG), on_cluster=True)


def test_a_cluster_without_gpus_is_named(tmp_path, monkeypatch):
    (tmp_path / "sinfo").write_text("#!/bin/sh\necho '(null)'\n")
    (tmp_path / "sinfo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    check(Study(tmp_path), on_cluster=True, wants_gpus=False)
    with pytest.raises(UserError, match="`sinfo` shows none"):
        check(Study(tmp_path), on_cluster=True, wants_gpus=True)


def test_a_users_default_for_sinfo_hides_no_gpu(tmp_path, monkeypatch):
    (tmp_path / "sinfo").write_text("""#!/bin/sh\necho '(null)'\n[ -n "$SINFO_PARTITION" ] || echo gpu:a100:4\n""")
    (tmp_path / "sinfo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SINFO_PARTITION", "cpu")
    check(Study(tmp_path), on_cluster=True, wants_gpus=True)


def test_after_the_downloads_nothing_needs_the_network(tmp_path, monkeypatch):
    scorers = {"evaluator": "distilgpt2", "featurizer": "distilgpt2"}
    study = Study(tmp_path, None, scorers, models=["roberta-base"], strategies=["none"], steps=[1], samples=2).prepare()
    (shard,), (scoring,) = study.plan.shards, study.plan.score_shards
    study._fetch(evaluator=scoring.scoring.evaluator)
    huggingface_hub.close_session()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **more: pytest.fail("the network was used"))
    check(study)
    generate_shard(study.layout, shard, study.store.manifest("generate", shard.stem))
    score_shard(study.layout, scoring, study.store.manifest("score", scoring.stem))
    assert study.total("cells_scored", "score") == 1


def test_jobs_on_one_machine_take_a_gpu_each_and_a_third_waits(tmp_path, monkeypatch):
    taken = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")

    def third_job():
        with gpu_turn():
            taken.append("third")

    third = threading.Thread(target=third_job)
    with gpu_turn():
        with gpu_turn():
            third.start()
            third.join(timeout=0.3)
            assert taken == [0, 1]
        third.join()
    assert taken == [0, 1, 1, "third"]


def test_requests_follow_the_model_the_shard_the_attempt_and_the_gpus(tmp_path, monkeypatch):
    def asked(model, **grid):
        study = Study(tmp_path, models=[model], seeds=[1, 2], prefix_tokens=64, generate_tokens=128, **grid)
        return study.jobs.demand(study.plan.shards[0])

    small, large = asked("roberta-base", samples=250), asked("llada-8b-base", samples=250)
    assert small.memory_mb(1) < 16_100 < large.memory_mb(1) < large.memory_mb(2)
    assert small.minutes(1) < large.minutes(1) < asked("llada-8b-base", samples=250, steps=[256]).minutes(1)
    assert large.minutes(1) < large.minutes(2) < asked("llada-8b-base", samples=10**6).minutes(3) == 1440
    for gpus, threads in ((0, (8, 16)), (1, (16, 16)), (4, (4, 4))):
        monkeypatch.setattr(demand, "local_gpus", lambda gpus=gpus: gpus)
        assert (small.threads(16), large.threads(16), asked("markov").threads(16)) == (*threads, 1)
