"""What the cells table needs of the stored answers, so that seeds can be pooled without the store."""

from typing import Any

import pandas as pd

from care_eval.analysis.several_answers import PROMPTS, RESULTS, TEXTS
from care_eval.planning.record import StudyRecord
from care_eval.stages.listings import shards_by_seed
from care_eval.store.samples import read_scored_samples
from care_eval.study.keys import digest
from care_eval.study.layout import StorePaths
from care_eval.study.tasks import TASKS
from care_eval.tasks.prompts import Prompts


def with_results(cells: pd.DataFrame, store: StorePaths, study: StudyRecord) -> pd.DataFrame:
    """Only a task with answers and several seeds gets the columns. No user's code runs, as `verify` does this too."""
    has_seeds = cells.groupby("setup")["seed"].transform("nunique") > 1
    pooled = cells[has_seeds & cells["task"].map(lambda task: TASKS[task].results is not None)]
    if pooled.empty:
        return cells
    shards, rows, results = shards_by_seed(store, study), {}, dict[tuple[str, str, str], Any]()
    for (setup, seed), same in pooled.groupby(["setup", "seed"]):
        shard = shards[setup, seed]
        read, prompts = shard.prompts.corpus.info.results, Prompts.load(store.prompts(shard.prompts.stem)).prompts
        assert read is not None
        asked = digest([(prompt.prefix, prompt.reference) for prompt in prompts])
        for place, file, scored_hash in same[["samples_file", "samples_hash"]].itertuples():
            texts = read_scored_samples(store, file, scored_hash)["text"].to_pylist()
            if (key := (setup, asked, digest(texts))) not in results:
                results[key] = read(shard, prompts, texts)
            rows[place] = {PROMPTS: asked, TEXTS: digest(texts), RESULTS: results[key]}
    return cells.join(pd.DataFrame.from_dict(rows, orient="index"))
