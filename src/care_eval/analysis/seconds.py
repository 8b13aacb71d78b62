"""The table of seconds, from the rounds that the timing jobs measured."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.groups import FACTORS, in_reading_order, setting_columns
from care_eval.analysis.paired import interval_reach
from care_eval.study.strategies import parse_strategy


def seconds_table(cells: pd.DataFrame, timings: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """A row per timed cell. Times are per sample: a batch's time over its size."""
    runs = pd.DataFrame(
        [{**run, "device": job["device"], "batch_size": job["batch_size"]} for job in timings for run in job["runs"]]
    )
    rounds = runs.astype({"flops": float}).groupby(["samples_file", "device", "batch_size"])
    table = rounds[["nfe", "flops", "text_tokens", "seconds", "model_seconds"]].mean().assign(rounds=rounds.size())
    reach = rounds["seconds"].agg(lambda times: interval_reach(times.sem(), len(times) - 1))
    table = table.assign(
        seconds_low=(table["seconds"] - reach).clip(lower=0),
        seconds_high=table["seconds"] + reach,
        sampler_seconds=table["seconds"] - table["model_seconds"],
        tokens_per_second=table.pop("text_tokens") / table["seconds"],
    )
    named = cells[[*setting_columns(cells), *FACTORS, "seed", "samples_file"]].merge(table.reset_index())
    learning = "a twin's time includes working out the schedule that it follows"
    return in_reading_order(named.assign(notes=[learning * parse_strategy(name).is_twin for name in named["strategy"]]))
