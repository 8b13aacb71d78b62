"""Unions and parts of grids, against their cells as plain sets."""

import random
from itertools import product

from support.studies import GRID

from care_eval.planning.union import narrowed, union
from care_eval.study.config import Grid

POOLS = {
    "tasks": ["sotu_prefix", "gsm8k"],
    "strategies": ["none", "margin", "random"],
    "steps": [4, 8],
    "nfe": [4, 16],
    "token_temp": [0.0, 1.0],
    "seeds": [1, 2],
}


def combinations(*grids):
    return {
        (task, *rest)
        for grid in grids
        for task in grid.tasks
        for rest in product(grid.strategies, grid.limits, grid.token_temps(task), grid.seeds)
    }


def drawn(chance):
    levels = {key: chance.sample(pool, chance.randint(1, len(pool))) for key, pool in POOLS.items()}
    return GRID | levels | dict.fromkeys(chance.sample(["steps", "token_temp"], chance.randint(0, 2)))


def test_a_union_has_the_cells_of_its_grids_and_no_others():
    chance, joins = random.Random(0), 0
    for _ in range(150):
        first = drawn(chance)
        near = (first | {key: drawn(chance)[key]} for key in chance.choices(list(POOLS), k=3))
        grids = [Grid.model_validate(each) for each in (first, *near)]
        joined = union(grids)
        assert combinations(*joined) == combinations(*grids)
        assert union(joined) == joined
        joins += len(grids) - len(joined)
    assert joins > 150


def test_a_narrowed_grid_has_just_the_cells_that_pass():
    chance = random.Random(1)
    for _ in range(20):
        grid = Grid.model_validate(drawn(chance))
        kept = {each for each in sorted(combinations(grid)) if chance.random() < 0.8}
        assert combinations(*narrowed(grid, lambda part, kept=kept: combinations(part) <= kept)) == kept


def test_more_samples_take_the_place_of_fewer_only_where_all_cells_have_them():
    small, large = Grid.model_validate(GRID), Grid.model_validate(GRID | {"samples": 9})
    narrow = Grid.model_validate(GRID | {"samples": 9, "strategies": ["none"]})
    assert union([small, large]) == [large]
    assert union([small, narrow]) == [small, narrow]
    # The smaller baseline stays for a strategy that has no more samples, unless that is on another task.
    baseline = Grid.model_validate(GRID | {"strategies": ["none"]})
    margin = Grid.model_validate(GRID | {"strategies": ["margin"], "steps": [4, 8]})
    assert union([baseline, narrow, margin]) == [baseline, narrow, margin]
    apart = margin.model_copy(update={"tasks": ("lm1b_prefix",)})
    assert union([baseline, narrow, apart]) == [narrow, apart]
