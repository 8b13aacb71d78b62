"""Splitting a shard that would outlast its time limit among several jobs.

No measured speed has a say, so a job on a node finds the same split. Nothing that is stored depends on it.
"""

import math
from dataclasses import replace

from care_eval.planning.demand import Demand
from care_eval.study.config import Resources
from care_eval.study.shards import Piece, Shard


def split(shard: Shard, resources: Resources, minutes: int) -> list[Shard]:
    """The jobs that generate it: its searches, its pieces, and last the one that writes its manifest."""
    resources = resources.model_copy(update={"max_runtime_minutes": minutes})
    whole = Demand(shard, shard.work, resources, alone=False)
    if whole.seconds <= whole.longest_seconds:
        return [shard]
    searches = _fewest(shard, Piece(stage="search"), len(shard.budget_cells), resources)
    after_searches = Piece(stage="piece", after=tuple(job.stem for job in searches))
    pieces = _fewest(shard, after_searches, shard.prompts.expected_samples, resources)
    join = Piece(stage="join", after=tuple(job.stem for job in (*searches, *pieces)))
    return [*searches, *pieces, replace(shard, piece=join)]


def _fewest(shard: Shard, piece: Piece, most: int, resources: Resources) -> list[Shard]:
    """The fewest jobs of this stage of which each fits the limit, or else the `most` that it can be split into."""
    alone = Demand(replace(shard, piece=piece), shard.work, resources, alone=False)
    count = min(most, max(1, math.ceil(alone.seconds / alone.longest_seconds)))
    while True:
        jobs = [replace(shard, piece=piece.model_copy(update={"number": n, "of": count})) for n in range(count)]
        # Searches differ in cost, so equal numbers of them are not equal shares.
        demands = (replace(alone, job=job) for job in jobs)
        if count == most or all(demand.seconds <= demand.longest_seconds for demand in demands):
            return jobs
        count += 1
