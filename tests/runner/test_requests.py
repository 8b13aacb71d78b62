"""What the profile's resources become, judged by the Slurm plugin's own code for the command line."""

import re
from types import SimpleNamespace

import pytest
import yaml
from snakemake_executor_plugin_slurm.utils import set_gres_string
from snakemake_executor_plugin_slurm.validation import validate_slurm_extra
from support.studies import Clone, Study, config_of

from care_eval.runner import nodes, slurm
from care_eval.runner.slurm import asks_for_gpu, slurm_request


class Resources(dict):
    __getattr__ = dict.get


def flags_of(request):
    validate_slurm_extra(job := SimpleNamespace(resources=Resources(request)))
    return f"{set_gres_string(job)} {request.get('slurm_extra', '')}".strip()


@pytest.mark.parametrize(
    ("given", "flags"),
    [
        ("gpu=1", "--gpus=1"),
        ("gpu_model=a100 gpu=1", "--gpus=a100:1"),
        ("gres=gpu:a100:1 gpu=1", "--gres=gpu:a100:1"),
        ("gres=gpu:a100 gpu=1", "--gres=gpu:a100:1"),
        ("gres=gpu:1g.10gb:1", "--gres=gpu:1g.10gb:1"),
        ("gres=gpu:2 gpu=1", "--gres=gpu:2"),
        ("gres=gpu gpu=1", "--gres=gpu:1"),
        ("gres=gpu:1 gpu_model=a100 gpu=1", "--gres=gpu:a100:1"),
        ("gres=gpu:v100:1 gpu_model=a100 gpu=1", "--gres=gpu:a100:1"),
        ("gpu_model=v100 gres=gpu:a100:1 gpu=1", "--gres=gpu:a100:1"),
        ("gres=gpu:v100:1 gres=gpu:1 gpu=1", "--gres=gpu:1"),
        ("gres=gpu:a100-80gb:1 gpu=1", "--gpus-per-node=a100-80gb:1"),
        ("gpu_model=A100-SXM4-80GB slurm_extra=--nice gpu=1", "--nice --gpus-per-node=A100-SXM4-80GB:1"),
        ("gres=lscratch:50 gpu=1", "--gres=lscratch:50 --gpus=1"),
        ("gres=gpu:a100:1,lscratch:50 gpu=1", "--gres=lscratch:50 --gpus-per-node=a100:1"),
        ("gres=gpu:a100:1 gpu=0", ""),
        ("gpu_model=a100 gpu=0", ""),
        ("", ""),
    ],
)
def test_gpus_are_asked_for_once_and_in_a_form_that_the_plugin_takes(given, flags):
    pairs = (pair.split("=") for pair in given.split())
    request = slurm_request((name, int(value) if value.isdecimal() else value) for name, value in pairs)
    assert flags_of(request) == flags
    assert asks_for_gpu(request) == ("gpu" in flags)


def nodes_of(study, monkeypatch, **defaults):
    """As on a submitting host, whose profile has these default-resources, and whose partitions are named by minutes."""
    one_gpu = {"generate_shard": {"gpu": 1}, "score_shard": {"gpu": 1}}
    workflow = SimpleNamespace(is_main_process=True, non_local_exec=True)
    workflow.resource_settings = SimpleNamespace(cores=1, overwrite_resources=one_gpu)
    workflow.get_rule = lambda name: SimpleNamespace(resources=nodes.Resources.from_mapping(defaults))
    monkeypatch.setattr(nodes, "time_limit", lambda partition: int(partition.removeprefix("m")))
    return nodes.Nodes(workflow, study.jobs)


def test_each_models_jobs_are_split_to_fit_its_own_partition(tmp_path, monkeypatch):
    grid = {"models": ["llada-8b-base", "bert-chat"], "tasks": ["gsm8k"], "samples": 100}
    study = Study(tmp_path, {"resources": {"tokens_per_second": 100}}, **grid)
    cluster = nodes_of(study, monkeypatch, slurm_partition="m9000", large_slurm_partition="m240")
    large, small = study.plan.shards
    assert len(study.generation) == 2 and study.jobs.demand(large).seconds > 240 * 60
    study.jobs.split_within(cluster.time_limits())
    *pieces, join, whole = study.generation
    assert (join.stem, whole) == (large.stem, small)
    assert all(2 * study.jobs.demand(job).seconds < 60 * cluster.minutes(job, attempt=1) <= 60 * 240 for job in pieces)


def test_a_run_waits_for_each_kind_of_job_that_an_earlier_one_left_queued(tmp_path, monkeypatch, capsys):
    study = Study(tmp_path, None, {"timing": True})
    cluster = nodes_of(study, monkeypatch)
    stems = [job.stem for job in (*study.plan.shards, *study.plan.score_shards, *study.plan.timings)]
    stems += [*(job.stem for job in cluster.canaries("test").values()), "another/study/0a"]
    comments = {str(number): f"rule_any_wildcards_{stem.replace('/', '_')}" for number, stem in enumerate(stems, 1)}
    queues = [{id: slurm.SlurmJob(id, "PENDING", "", "", comment) for id, comment in comments.items()}, {}]
    monkeypatch.setattr(slurm, "own_jobs", lambda folder: queues.pop(0))
    monkeypatch.setattr(slurm.time, "sleep", lambda seconds: None)
    slurm.wait_for_earlier_jobs(tmp_path, cluster.stems("test"))
    assert capsys.readouterr().err.endswith("scancel 1 2 3 4\n")


@pytest.mark.parametrize(
    ("own", "flags"), [({}, ""), ({"cpu_gpu": 1}, "--gpus=1"), ({"cpu_gres": "gpu:t4:1"}, "--gres=gpu:t4:1")]
)
def test_a_job_without_a_network_has_a_gpu_only_if_its_own_keys_ask_for_one(tmp_path, monkeypatch, own, flags):
    study = Study(tmp_path)
    request = nodes_of(study, monkeypatch, constraint="ampere", **own).placement(study.plan.shards[0])
    assert (flags_of(request), "constraint" in request) == (flags, bool(flags))


def test_gres_takes_the_place_of_the_profiles_gpu_and_jobs_without_a_network_get_none(tmp_path):
    # At this rate LLaDA's shard is split, and its join loads no network.
    top, models = {"resources": {"tokens_per_second": 0.04}}, ["llada-8b-base", "markov"]
    clone = Clone(tmp_path, config_of(top, {"timing": True}, models=models, tasks=["openwebtext_prefix"]))
    (tmp_path / "site").mkdir()
    site = {"default-resources": {"gres": "gpu:t4:1", "large_gres": "gpu:a100-80gb:1"}}
    site["default-resources"] |= {"slurm_partition": "gpu", "constraint": "ampere", "cpu_slurm_partition": "cpu"}
    (tmp_path / "site/config.yaml").write_text(yaml.safe_dump(site))
    output = clone.snakemake("--dry-run", "--profile", "slurm", "--profile", "site")
    asked = []
    for rule, resources in re.findall(r"rule (\w+):\n(?:    .*\n)*?    resources: (.*)", output):
        if rule in ("canary_job", "generate_shard", "time_cells", "score_shard"):
            request = dict(pair.split("=", 1) for pair in resources.split(", "))
            request["gpu"] = int(request.get("gpu", 0))
            asked.append((rule, flags_of(request)))
            place = request["slurm_partition"], request.get("constraint")
            assert place == (("gpu", "ampere") if flags_of(request) else ("cpu", None))
    small, large = "--gres=gpu:t4:1", "--gpus-per-node=a100-80gb:1"
    assert (asked.count(("generate_shard", large)), asked.count(("generate_shard", ""))) == (2, 2)
    assert set(asked) == {
        *((rule, "") for rule in ("canary_job", "generate_shard", "time_cells", "score_shard")),
        *(("canary_job", small), ("score_shard", small)),
        *((rule, large) for rule in ("canary_job", "generate_shard", "time_cells")),
    }
