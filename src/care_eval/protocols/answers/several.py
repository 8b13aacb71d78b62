"""The table pass_at_k. A study's seeds give each item several answers, so nothing more is generated."""

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from care_eval.analysis.budgets import by_level, mean_flops
from care_eval.analysis.groups import ITEMS, by_setting, contests, items_of, join_notes
from care_eval.planning.record import StudyRecord
from care_eval.protocols.answers.marks import answers_of
from care_eval.protocols.answers.matching import whole_answer
from care_eval.protocols.answers.subsets import MOST_ANSWERS, pass_at_k, vote
from care_eval.store.files import read_json
from care_eval.store.samples import read_scored_samples
from care_eval.study.keys import digest
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.tasks import TASKS
from care_eval.tasks.prompts import Prompts


class StoredAnswers:
    """The answers behind the cells of one setting. It runs no code of a user's, since `verify` reads them too."""

    def __init__(self, store: StorePaths, shards: Mapping[int, ScoreShard]) -> None:
        self._store, self._shard = store, next(iter(shards.values()))
        self.task, self._asked = self._shard.prompts.corpus.info, {}
        self._prompts: dict[str, Prompts] = {}
        for seed, shard in shards.items():
            prompts = Prompts.load(store.prompts(shard.prompts.stem))
            self._asked[seed] = digest([(prompt.prefix, prompt.reference) for prompt in prompts.prompts])
            self._prompts.setdefault(self._asked[seed], prompts)

    def share_prompts(self, seeds: Sequence[int]) -> bool:
        """They do unless a user's task draws a prompt at random, as by shuffling its options."""
        return len({self._asked[seed] for seed in seeds}) == 1

    def texts(self, side: pd.DataFrame) -> list[list[str]]:
        """Each seed's replies."""
        files = side[["samples_file", "samples_hash"]].itertuples(index=False)
        return [read_scored_samples(self._store, *file)["text"].to_pylist() for file in files]

    def results(self, seed: int, texts: Sequence[Sequence[str]]) -> Iterator[list[Hashable]]:
        """For each item, what each seed votes for."""
        prompts, extract = self._prompts[self._asked[seed]].prompts, self.task.extract or whole_answer
        answers = zip(*(answers_of(self._shard, prompts, replies) for replies in texts), strict=True)
        for prompt, own in zip(prompts, answers, strict=True):
            doc = json.loads(prompt.reference)
            found = {text: extract(doc, text, self._shard) for text in {answer.text for answer in own}}
            yield [found[answer.text] for answer in own]


def pass_at_k_table(cells: pd.DataFrame, study: StudyRecord, store: StorePaths) -> pd.DataFrame:
    """A row for each strategy, level and k. Its cost is that of k answers, and its errors are over items."""
    manifests = (read_json(store.manifest("score", stem)) for stem in study.score_shards)
    shards = (ScoreShard.model_validate_json(manifest["shard"]) for manifest in manifests)
    jobs = {(shard.prompts.setup_key, shard.prompts.seed): shard for shard in shards}
    marked, rows = cells[[TASKS[task].mark is not None for task in cells["task"]]], []
    for setup, same_items in by_level(marked).groupby("setup", sort=False):
        stored = StoredAnswers(store, {seed: jobs[setup, seed] for seed in same_items["seed"]})
        for setting, group in by_setting(same_items):
            for sides in contests(group, "budgeted", "amount"):
                for side in sides.values():
                    rows += [setting | row for row in _rows(side.head(MOST_ANSWERS), stored)]
    return pd.DataFrame(rows)


def _rows(side: pd.DataFrame, stored: StoredAnswers) -> Iterator[dict[str, Any]]:
    by_item, notes = _by_item(side, stored)
    names = side[["unmask_temp", "level", "strategy"]].iloc[0].to_dict() | {"seeds": len(side)}
    nfe, flops = side["nfe"].mean(), mean_flops(side)
    for k in range(1, by_item["pass_at_k"].shape[1] + 1):
        row = names | {"k": k, "nfe": k * nfe, "flops": k * flops}
        for name, values in by_item.items():
            items = pd.Series(values[:, k - 1])
            row |= {name: items.mean(), f"{name}_se": items.sem(), items_of(name): items.tolist()}
        yield row | {"notes": notes}


def _by_item(side: pd.DataFrame, stored: StoredAnswers) -> tuple[dict[str, np.ndarray], str]:
    """`pass_at_k` and `vote`, each with a row for each item and a column for each k. Then what to note of them."""
    marks, notes = np.transpose(side[ITEMS].tolist()), ""
    passed = voted = marks.mean(axis=1, keepdims=True)
    if not np.isin(marks, (0, 1)).all():
        notes = "only k = 1: its answers are not marked right or wrong"
    elif not stored.share_prompts(list(side.index)):
        notes = "only k = 1: the seeds were given different prompts"
    elif len(side) > 1:
        texts = stored.texts(side)
        passed, notes = np.array([pass_at_k(own) for own in marks]), _identical_note(texts)
        if not stored.task.runs_code:
            voted = np.array([vote(*own) for own in zip(stored.results(side.index[0], texts), marks, strict=True)])
        if not (stored.task.runs_code or stored.task.extract):
            notes = join_notes(notes, "this task names no result within an answer, so only equal answers vote together")
    return {"pass_at_k": passed, "vote": np.full_like(passed, np.nan) if stored.task.runs_code else voted}, notes


def _identical_note(texts: Sequence[Sequence[str]]) -> str:
    copies = sum(texts.count(own) > 1 for own in texts)
    if not copies:
        return ""
    return f"{copies} of {len(texts)} seeds gave identical texts, which are not independent answers: raise token_temp"
