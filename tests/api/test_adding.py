"""`run --add` must give the study that the whole command would have given."""

import shutil
from contextlib import chdir

import pytest
from support import growing
from support.downstream import saved
from support.growing import FLAGS, WORDS, add, cells, contents, run, written_down
from support.own import CAPITALS, written
from support.plugins import STRATEGIES, save_strategies

from care_eval import UserError
from care_eval.api import running

ANSWERS = {"model": "roberta-base", "tasks": "gsm8k"}
RECIPE = dict.fromkeys(FLAGS) | {"recipe": "fast-dllm", "tasks": "gsm8k", "samples": 10}
TUNED = {"tune": "ppl", "strategy": ["none", "random:fraction=0.1/0.3"]}


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(running, "run_workflow", growing.workflow_in_process)


def planned(outputs, **flags):
    return running._planned(running.run_options(flags | {"outputs": outputs}), None)[:2]


def begun(outputs, **flags):
    """A folder with the study, and none of its cells."""
    config, _, registry = running._planned(running.run_options(FLAGS | flags | {"outputs": outputs}), None)
    written_down(config.model_copy(update={"fingerprints": registry.fingerprints}), outputs)
    shutil.move(outputs / ".workflow/study.yaml", outputs)
    return outputs


@pytest.mark.parametrize(
    ("first", "added", "whole"),
    [
        ({}, {"strategy": "margin"}, {"strategy": ["none", "margin"]}),
        ({}, {"seeds": 3, "nfe": 8}, {"seeds": 3, "nfe": 8}),
        ({}, {"strategy": "margin", "steps": 8}, {"strategy": ["none", "margin"], "steps": [4, 8]}),
        ({}, {"token_temp": 0.5, "unmask_temp": 0}, {"token_temp": [1, 0.5], "unmask_temp": [0.25, 0]}),
        ({}, {"samples": 9}, {"samples": 9}),
        ({}, {"model": "roberta-base"}, {"model": ["markov", "roberta-base"]}),
        ({}, {"tasks": "lm1b_prefix"}, {"tasks": ["sotu_prefix", "lm1b_prefix"]}),
        ({"products": "anova"}, {"products": "pareto"}, {"products": ["anova", "pareto"]}),
        (ANSWERS, {"template": "lm_eval_gsm8k"}, {"template": ["default", "lm_eval_gsm8k"]}),
        (TUNED, {"strategy": "margin"}, {"strategy": [*TUNED["strategy"], "margin"]}),
        (TUNED, {"tasks": "lm1b_prefix"}, {"tasks": ["sotu_prefix", "lm1b_prefix"]}),
        (RECIPE, {"strategy": "margin"}, {"strategy": ["none", "threshold", "margin"]}),
        (RECIPE, {"tasks": "mbpp"}, {"tasks": ["gsm8k", "mbpp"]}),
        (RECIPE | {"strategy": "margin", "nfe": 64}, {"tasks": "mbpp"}, {"tasks": ["gsm8k", "mbpp"]}),
    ],
)
def test_adding_plans_the_study_of_the_whole_command(tmp_path, first, added, whole):
    grown = planned(begun(tmp_path, **first), add=True, **added)[1]
    assert grown.record == planned(tmp_path, **FLAGS | first | whole)[1].record


@pytest.mark.parametrize("first", [{}, TUNED, RECIPE, ANSWERS | {"template": "lm_eval_gsm8k", "timing": True}])
def test_adding_what_is_there_changes_nothing(tmp_path, capsys, first):
    config = planned(begun(tmp_path, **first), **FLAGS | first)[0]
    for again in ({}, FLAGS | first):
        assert planned(tmp_path, add=True, **again)[0].studies == config.studies
        assert "has all of that already" in capsys.readouterr().err


def test_a_task_of_ones_own_and_a_built_in_one_share_a_study(tmp_path):
    data, template = saved(tmp_path / "q.jsonl", CAPITALS), written(tmp_path / "t.yaml", 'prompt: "Q {{question}}"')
    own, model = {"data": data, "template": template}, {"model": "roberta-base"}
    at_once = planned(tmp_path, **FLAGS | model | own | {"tasks": ["sotu_prefix", "questions"]})[1]
    asked = {(c.prompts.corpus.task, c.prompts.corpus.data, bool(c.prompts.template)) for c in at_once.work}
    assert asked == {("sotu_prefix", None, False), ("questions", data, True)}
    own_first = planned(begun(tmp_path / "a", **model, **own, tasks="questions"), add=True, tasks="sotu_prefix")[1]
    own_last = planned(begun(tmp_path / "b", **model), add=True, tasks="questions", **own)[1]
    assert {c.key for c in own_first.work} == {c.key for c in own_last.work} == {c.key for c in at_once.work}


def test_the_sizes_that_come_with_a_new_task_are_its_own_and_lists_reach_every_grid(tmp_path):
    begun(tmp_path, model="roberta-base")
    config = planned(tmp_path, add=True, tasks="gsm8k", generate_tokens=32, samples=2, strategy="margin")[0]
    grids = [(grid.tasks, grid.generate_tokens, grid.samples, grid.strategies) for grid in config.studies["run"].grids]
    assert grids == [(("sotu_prefix",), 8, 4, ("none", "margin")), (("gsm8k",), 32, 2, ("none", "margin"))]


@pytest.mark.parametrize(
    ("first", "added", "said"),
    [
        ({}, {"samples": 2}, "is the new total"),
        ({}, {"generate_tokens": 16}, "cannot change --generate_tokens"),
        ({}, {"tune": True}, "is not tuned"),
        ({}, {"recipe": "fast-dllm"}, "a study of its own"),
        ({}, {"config": "model_config.json"}, "cannot be given with --config"),
        ({}, {"template": "lm_eval_gsm8k"}, "takes a template"),
        ({"tasks": ["sotu_prefix", "lm1b_prefix"]}, {"data": "mine.jsonl"}, "Say which"),
        (RECIPE | {"recipe": "dream-base", "tasks": ["gsm8k", "mbpp"]}, {"tasks": "sotu_prefix"}, "256 and 512"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, first, added, said):
    with pytest.raises(UserError, match=said):
        add(begun(tmp_path, **first), **added)


def test_a_folder_without_a_study_is_refused_and_not_made(tmp_path, command):
    status, _, errors = command("run", "--add", "--strategy", "margin", "--outputs", tmp_path / "misspelt")
    assert status == 2 and "holds no finished samples" in errors
    assert not (tmp_path / "misspelt").exists()


def test_a_study_of_a_cluster_generates_here_only_if_told_to(tmp_path, monkeypatch):
    launched = []
    monkeypatch.setattr(running, "run_workflow", lambda _, options: launched.append(options.profile))
    run(begun(tmp_path), profile="slurm")
    for said in ({"cores": 1}, {"profile": "slurm"}):
        with pytest.raises(UserError, match="ran with --profile slurm"):
            add(tmp_path, strategy="margin")
        add(tmp_path, strategy="margin", **said)
    run(tmp_path)
    add(tmp_path, strategy="margin")
    assert launched == [("slurm",), (), ("slurm",), (), ()]


@pytest.mark.parametrize("flag", ["plugin", "data", "evaluator"])
def test_nothing_is_generated_that_a_changed_file_would_fail(tmp_path, corpus, gpt2, flag):
    metric, data = written(tmp_path / "words.py", WORDS), shutil.copy(corpus, tmp_path)
    files = {"plugin": metric, "data": data, "evaluator": shutil.copytree(gpt2, tmp_path / "judge")}
    out = begun(tmp_path / "out", model="roberta-base", **files)
    planned(out, add=True, seeds=2)
    with (tmp_path / ("judge/model.safetensors" if flag == "evaluator" else files[flag])).open("a") as file:
        file.write("\nchanged = True\n")
    with pytest.raises(UserError, match=f"has changed .* with --{flag}"):
        planned(out, add=True, seeds=2)
    planned(out, add=True, seeds=2, **{flag: files[flag]})


def test_a_plug_in_is_remembered_and_keeps_its_version_until_it_is_named(tmp_path, capsys):
    file, out = save_strategies(tmp_path), tmp_path / "out"
    with chdir(tmp_path):
        run(out, plugin=file.name, strategy=["none", "coin"])
    add(out, seeds=2)
    before, stored = cells(out), contents(out / "store/samples")
    assert len(before) == 4

    file.write_text(f'{STRATEGIES}\n\nclass Later(Coin):\n    name = "later"\n    chance = 0.5\n')
    add(out, strategy="later")
    assert cells(out).query("strategy != 'later'")["samples_file"].tolist() == before["samples_file"].tolist()
    assert stored.items() < contents(out / "store/samples").items() and len(contents(out / "store/samples")) == 6
    with pytest.raises(UserError, match="has changed since it made the cells of coin"):
        add(out, seeds=3)

    add(out, strategy="coin")
    assert "coin has changed" in capsys.readouterr().err
    assert len(cells(out)) == 6 and len(contents(out / "store/samples")) == 8

    moved = shutil.move(file, tmp_path / "moved.py")
    add(out, plugin=moved, seeds=3)
    assert len(cells(out)) == 9 and len(contents(out / "store/samples")) == 11
