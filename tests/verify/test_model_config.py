import json

import pytest
from support.studies import GRID, levels_of
from support.submissions import config_for

from care_eval.api import running
from care_eval.planning.plan import plan_study
from care_eval.runner.launch import WorkflowCrashed
from care_eval.verify.submissions.contradictions import ScoredCell, _names, contradictions_of
from care_eval.verify.submissions.document import Evaluation, Found, ModelConfig


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    """`care-eval run --config`, up to the study that it would hand to Snakemake."""
    monkeypatch.chdir(tmp_path)
    launched = []

    def stop_here(*given):
        launched.append(given)
        raise WorkflowCrashed("stopped")

    monkeypatch.setattr(running, "run_workflow", stop_here)

    def run(*flags, **sections):
        (tmp_path / "model_config.json").write_text(json.dumps(config_for(GRID, **sections)))
        status, _, errors = command("run", "--config", "model_config.json", *flags)
        return (plan_study(launched[-1][0], "run"), launched[-1][1]) if launched else (status, errors)

    return run


def test_every_key_of_the_grid_reaches_the_cells(run):
    tasks = [{"name": "sotu_prefix", "prefix_tokens": 5, "generate_tokens": 9, "samples": 7}, "lm1b_prefix"]
    plan, options = run(
        strategy={"name": "random:block=64", "remasking_fraction": 0.05},
        evaluation={"tasks": tasks, "steps_sweep": [3, 4], "unmask_temp_sweep": [0.5], "seeds": [9, 1]},
        artifacts={"raw_outputs_path": "raw"},
    )
    found = {
        (c.prompts.corpus.task, c.prompts.prefix_tokens, c.prompts.generate_tokens, c.prompts.samples)
        for c in plan.cells
    }
    assert found == {("sotu_prefix", 5, 9, 7), ("lm1b_prefix", 64, 128, 250)}
    assert {(*levels_of(cell)[:3], cell.prompts.seed) for cell in plan.cells} == {
        (strategy, steps, 0.5, seed)
        for strategy in ("none", "random:fraction=0.05,block=64")
        for steps in (3, 4)
        for seed in (9, 1)
    }
    assert str(options.outputs) == "raw"


def test_steps_are_run_beside_budgets_only_if_they_are_given(run):
    plan, _ = run(evaluation={"nfe_sweep": [6, 9]})
    assert {str(cell.limit) for cell in plan.work} == {"8 steps", "NFE 6", "NFE 9"}
    evaluation = Evaluation(tasks=["sotu_prefix"], flops_sweep="3e14")
    assert evaluation.limits == {"steps": (), "nfe": (), "flops": (3 * 10**14,)}
    assert Evaluation.model_validate_json(evaluation.model_dump_json()) == evaluation


@pytest.mark.parametrize(
    ("flags", "sections", "message"),
    [
        (["--steps", 4], {}, "Set evaluation.steps_sweep"),
        (["--nfe", 4], {}, "Set evaluation.nfe_sweep"),
        ([], {"evaluation": {"steps_sweep": []}}, "Add steps, nfe_sweep or flops_sweep"),
        ([], {"evaluation": {"flops_sweep": [5]}}, "as in 3e14"),
        ([], {"evaluation": {"step_sweep": [4]}}, "Did you mean 'steps_sweep'"),
        ([], {"evaluation": {"seeds": 3}}, "Write a list"),
        ([], {"evaluation": {"tasks": [{"name": "sotu"}]}}, "Unknown task"),
        ([], {"strategy": {"name": "hi_entropy"}}, "model_config.json: strategy: Unknown strategy"),
        ([], {"strategy": {"remasking_fraction": 15}}, "strategy.remasking_fraction"),
        ([], {"model": {"checkpoint_id": "nowhere"}}, "model.checkpoint_id: Unknown model"),
        ([], {"submission_metadata": {"tier": "verified"}}, "cannot be declared"),
        ([], {"artifacts": {"metrics_path": "model_config.json"}}, "is no metrics file"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(run, flags, sections, message):
    status, errors = run(*flags, **sections)
    assert status == 2
    assert message in errors


def test_what_is_missing_is_named(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Give --model, or --config" in command("run")[2]
    assert "Give --config" in command("bundle")[2]
    (tmp_path / "model_config.json").write_text(json.dumps(config_for(GRID)))
    assert "holds no finished samples" in command("bundle")[2]
    assert "is no submission file" in command("bundle", "--into", "model_config.json")[2]


def test_a_chain_with_blocks_is_not_taken_for_another_model(run):
    plan, _ = run(model={"checkpoint_id": "markov-block"})
    assert _names("markov-block", plan.cells[0].prompts.model)


ON_A_GPU = Found(
    checkpoints=(),
    plugins=(),
    devices=("NVIDIA A100-SXM4-80GB",),
    dtypes=("bfloat16",),
    cuda_versions=("12.8",),
    parameters=(7_615_616_512,),
    libraries={"torch": ("2.13.0+cu128",)},
)


@pytest.mark.parametrize(
    ("section", "key", "true", "false"),
    [
        ("model", "checkpoint_id", "markov", "GSAI-ML/LLaDA-8B-Base"),
        ("model", "name", "My chain", "LLaDA-8B-Base"),
        ("model", "parameter_count_B", 7, 1.5),
        ("strategy", "name", "high_entropy:fraction=0.15", "random"),
        ("strategy", "name", "high_entropy", "high_entropy:cfg=1"),
        ("strategy", "remasking_fraction", 0.15, 0.3),
        ("strategy", "extra_forward_pass_per_step", True, False),
        ("evaluation", "steps_sweep", [8], [8, 16]),
        ("evaluation", "nfe_sweep", [], [8]),
        ("evaluation", "unmask_temp_sweep", [0], [0.25]),
        ("evaluation", "seeds", [42], [42, 43, 44]),
        ("evaluation", "evaluator", "markov", "llama-3-8b"),
        ("evaluation", "tasks", ["sotu_prefix"], ["openwebtext_prefix"]),
        ("evaluation", "tasks", ["sotu_prefix"], [{"name": "sotu_prefix", "generate_tokens": 128}]),
        ("hardware", "gpu_type", "A100 80 GB", "NVIDIA A10"),
        ("hardware", "gpu_type", "NVIDIA A100", "A100-40GB"),
        ("hardware", "num_gpus", 4, 0),
        ("hardware", "cuda_version", 12, "12.1"),
        ("hardware", "torch_version", "2.13", "2.1"),
        ("reproducibility", "random_seed", 42, 0),
    ],
)
def test_only_a_false_declaration_is_contradicted(run, section, key, true, false):
    plan, _ = run()
    row = {"n": 250, "prefix_tokens": 4, "generate_tokens": 12, "evaluator": "markov", "saturated": False}
    row |= {"by_steps": True, "budgets": [], "budget_strategies": []}
    counts = {"none": {"nfe_max": 8, "remasks": 0}, "high_entropy": {"nfe_max": 15, "remasks": 4}}
    scoring = plan.score_shards[0].scoring
    runs = [ScoredCell(cell, scoring, row | cell.columns | counts[cell.strategy.text]) for cell in plan.cells]

    def contradicted(value):
        return contradictions_of(
            ModelConfig.model_validate(config_for(GRID, **{section: {key: value}})), runs, ON_A_GPU
        )

    assert contradicted(true) == ()
    [found] = contradicted(false)
    assert found.key.startswith(f"{section}.{key}")
