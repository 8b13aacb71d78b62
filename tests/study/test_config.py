import json
import shutil
import subprocess
import sys

import pytest
import yaml
from support.checkpoints import save_masked_lm
from support.paths import ROOT
from support.studies import GRID, config_of

from care_eval.errors import UserError
from care_eval.planning.config_file import parse_config
from care_eval.planning.jobs import Jobs
from care_eval.store.format1 import shard_json


def plan(*arguments, **grid):
    return Jobs(parse_config(config_of(*arguments, **grid))).plans["test"]


def keys(*arguments, **grid):
    return {cell.key for cell in plan(*arguments, **grid).cells}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (config_of({"shardby": []}), "Unknown key 'shardby'. Did you mean 'shard_by'"),
        (config_of(study={"evalutor": "x"}), "studies.test: Unknown key 'evalutor'"),
        (config_of(unmask_tmp=[0]), "grids.0: Unknown key 'unmask_tmp'. Did you mean 'unmask_temp'"),
        (config_of({"models": {"mine": {"sorce": "a/b"}}}), "Did you mean 'source'"),
        (config_of(unmask_temp=[-0.1]), "unmask_temp.*greater than or equal to 0, but it is -0.1"),
        (config_of(token_temp=[float("nan")]), "token_temp.*finite"),
        (config_of(steps=[0]), "steps.*greater than or equal to 1"),
        (config_of(steps=[True]), "A number is needed"),
        (config_of(steps=[]), "steps.*at least 1"),
        (config_of(seeds=3), "count or one seed"),
        (config_of(strategies=["high_entrpy"]), "Did you mean 'high_entropy'"),
        (config_of(strategies=["random:fracton=0.1"]), "Did you mean 'fraction'"),
        (config_of(strategies=["random:fraction=2"]), "at most 1"),
        (config_of(strategies=["random:fraction=nan"]), "at most 1"),
        (config_of(strategies=["none:fraction=0.1"]), "Unknown setting of none 'fraction'"),
        (config_of(tasks=["sotu"]), "Unknown task 'sotu'"),
        (config_of(models=["roberta"]), "Did you mean 'roberta-base'"),
        (config_of(models=["~nobody-at-all/model"]), "Unknown model"),
        (config_of(models=["ngram"]), "writes no text"),
        (config_of(data="absent.jsonl"), "absent.jsonl does not exist"),
        (config_of(data="a.txt", tasks=["sotu_prefix", "lm1b_prefix"]), "one task"),
        (config_of(study={"evaluator": "roberta-base"}, models=["roberta-base"]), "autoregressive"),
        (config_of({"shard_by": ["model"]}), "must hold model, task and seed"),
        (config_of(study={"shard_by": ["model"]}), "must hold model, task and seed"),
        ({"studies": {"store": {"grids": [GRID]}}}, "cannot be called 'store'"),
        ({"studies": {name: {"grids": [GRID]} for name in ("a", "a_pdf")}}, "another study's target"),
    ],
)
def test_a_mistake_is_refused_by_name(config, message):
    with pytest.raises(UserError, match=message):
        Jobs(parse_config(config))


def test_spellings_and_repeats_are_one_cell():
    spelt = keys(unmask_temp=[0, "0.0", -0.0, "1e-1", 0.10], strategies=["random", "random:fraction=0.150"])
    assert spelt == keys(unmask_temp=[0.0, 0.1], strategies="random")
    assert len(spelt) == 2
    assert keys(models=["FacebookAI/roberta-base"]) == keys(models=["roberta-base"])


@pytest.mark.parametrize(
    "change",
    [
        {"steps": [9]},
        {"unmask_temp": [1e-9]},
        {"token_temp": [0.9]},
        {"seeds": [43]},
        {"samples": 7},
        {"prefix_tokens": 5},
        {"generate_tokens": 13},
        {"tasks": ["lm1b_prefix"]},
        {"strategies": ["high_entropy:fraction=0.3"]},
        {"top": {"models": {"roberta-base": {"revision": "abc"}}}},
        {"top": {"models": {"roberta-base": {"suppress_eos": True}}}},
    ],
)
def test_whatever_changes_the_samples_changes_the_key(change):
    assert not keys(models=["roberta-base"]) & keys(models=["roberta-base"], **change)


def test_nothing_else_changes_a_job():
    before = plan(models=["roberta-base"])
    top = {"batch_size": 3, "cache_mb": 0, "models": {"roberta-base": {"memory_gb": 9, "chat_format": "{question}"}}}
    after = plan(top, {"evaluator": "gpt2"}, models=["roberta-base"], strategies=GRID["strategies"][::-1])
    assert [shard.stem for shard in before.shards] == [shard.stem for shard in after.shards]
    assert before.score_shards[0].stem != after.score_shards[0].stem


def test_local_files_count_by_content_not_by_place(masked_lm, corpus, tmp_path):
    before = keys(models=[str(masked_lm)], data=str(corpus))
    model, data = shutil.copytree(masked_lm, tmp_path / masked_lm.name), shutil.copy(corpus, tmp_path)
    assert keys(models=[str(model)], data=data) == before
    (tmp_path / corpus.name).write_text(corpus.read_text() + '{"text": "more"}\n')
    assert not keys(models=[str(model)], data=data) & before
    assert not keys(models=[str(save_masked_lm(model, seed=1))], data=str(corpus)) & before


def test_shards_hold_each_cell_once():
    grid = {"unmask_temp": [0, 0.5], "seeds": [1, 2], "steps": [4, 8]}
    assert [len(shard.cells) for shard in plan(**grid).shards] == [4] * 4
    finest = plan({"shard_by": ["model", "task", "seed", "unmask_temp", "strategy", "steps"]}, **grid)
    assert [len(shard.cells) for shard in finest.shards] == [1] * 16
    own = plan(None, {"shard_by": ["model", "task", "seed", "strategy"]}, **grid)
    assert [len({cell.strategy for cell in shard.cells}) for shard in own.shards] == [1] * 4
    overlapping = Jobs(parse_config({"studies": {"test": {"grids": [GRID, GRID | {"steps": [8, 9]}]}}}))
    assert len(overlapping.plans["test"].cells) == 4


def test_products_that_the_grid_cannot_support_are_listed_with_the_reason():
    skipped = {(kind, name): reason for kind, name, reason in plan(strategies=["random"]).record.skipped}
    assert "two or more seeds" in skipped["table", "anova"]
    assert "none and another strategy" in skipped["table", "contrasts"]
    assert "unmask_temp" in skipped["figure", "interaction"]


def test_the_shipped_config_is_valid():
    assert {"demo", "smoke"} <= set(Jobs(parse_config(yaml.safe_load((ROOT / "config.yaml").read_text()))).plans)


def test_planning_and_help_import_nothing_heavy():
    code = "import sys, care_eval.planning.jobs, care_eval.cli.main;"
    code += "print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_job_without_budgets_is_written_as_in_earlier_releases():
    assert list(json.loads(shard_json(plan().shards[0]))) == ["prompts", "decodings"]


def test_a_default_study_that_is_no_name_is_refused_beside_a_faulty_study():
    config = config_of({"default_study": ["test"]})
    with pytest.raises(UserError, match="default_study"):
        Jobs.despite_mistakes(config | {"studies": config["studies"] | {"empty": {}}})
