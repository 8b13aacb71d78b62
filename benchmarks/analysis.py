"""The ANOVA and the table of reversals, at four times the strategies."""

import time
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.timing import Row
from care_eval.analysis.anova import anova_table
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.rankings import reversals_table

ROUNDS = 3


def made_up_cells(strategies: int) -> pd.DataFrame:
    """Each has the paper's steps, temperatures and seeds. The scores are noise, so most pairs' rankings flip."""
    names = ["none", *(f"random:fraction={number / 1000}" for number in range(1, strategies))]
    cells = pd.DataFrame(product(names, (64, 128, 256), (0, 0.1, 0.25, 0.5), range(3)))
    cells.columns = ["strategy", "steps", "unmask_temp", "seed"]
    luck = np.random.default_rng(0)
    scores = {name: luck.random(len(cells)) for name in ("mauve", "ppl", "ppl_distance", "self_bleu", "distinct_3")}
    return cells.assign(task="sotu_prefix", nfe=cells["steps"], **scores)


def growth(name: str, make: Callable[[pd.DataFrame], pd.DataFrame], few: int) -> Row:
    """The least processor time of some rounds, in which the two sizes take turns."""
    sizes = [made_up_cells(few), made_up_cells(4 * few)]
    seconds, rows = [np.inf, np.inf], [0, 0]
    for _, (place, cells) in product(range(ROUNDS), enumerate(sizes)):
        started = time.process_time()
        rows[place] = len(make(cells))
        seconds[place] = min(seconds[place], time.process_time() - started)
    measured = f"{seconds[0]:.2g} to {seconds[1]:.2g} s, for {rows[0]:,} to {rows[1]:,} rows"
    return Row(f"`{name}`, {few} to {4 * few} strategies", measured, f"{seconds[1] / seconds[0]:.2g} times the time")


def rows() -> Iterator[Row]:
    # One cell lacks a seed, since balanced data would allow a shorter way.
    yield growth("anova", lambda cells: anova_table(cells.iloc[1:]), 25)
    yield growth("reversals", lambda cells: reversals_table(cells, BY_SEED), 10)
