"""A cell keeps its strategy and its limit through a job's parameters, and is named by them."""

from dataclasses import replace

import pytest
from support.studies import cell_of

from care_eval.store.format1 import read_shard, shard_json, stored_cell, stored_settings
from care_eval.study.limit import Limit
from care_eval.study.shards import Shard
from care_eval.study.specs import Corpus, ModelSpec, PromptSet

SIZES = {"samples": 4, "prefix_tokens": 2, "generate_tokens": 8}
PROMPTS = PromptSet(model=ModelSpec(name="m"), corpus=Corpus(task="sotu_prefix"), seed=1, **SIZES)
CELL = cell_of(PROMPTS, "random:fraction=0.2,on=threshold", 8, 0.25, 1.0)
BUDGETS = [replace(CELL, limit=limit) for limit in (Limit("nfe", 8), Limit("flops", 3 * 10**14))]


def test_a_cell_is_named_by_its_limits_unit():
    before, after = "random:fraction=0.2,on=threshold on m, sotu_prefix", "unmask_temp 0.25, token_temp 1, seed 1"
    names = [f"{before}, {limit}, {after}" for limit in ("steps 8", "nfe 8", "flops 3e14")]
    assert list(map(str, [CELL, *BUDGETS])) == names


def test_cells_are_read_back_as_they_were_stored():
    assert read_shard(shard_json(Shard.of(PROMPTS, [*BUDGETS, CELL]))).work == (CELL, *BUDGETS)
    assert stored_cell(stored_settings(CELL)) == CELL


@pytest.mark.parametrize("cell", BUDGETS)
def test_a_budget_has_no_steps_until_they_are_found(cell):
    with pytest.raises(ValueError, match="not known"):
        _ = cell.steps
    assert cell.key != CELL.key == cell.at(8).key
