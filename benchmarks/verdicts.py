"""How often verdicts by document err, in simulated studies on the chain. `python -m benchmarks.verdicts [STUDIES]`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from care_eval.analysis.cells import with_ppl_distance
from care_eval.analysis.paired import ErrorsByDocument, StandardError, paired
from care_eval.analysis.trials import judge_trials
from care_eval.metrics.by_document import Draw, error_by_document
from care_eval.metrics.mauve_score import clustered, mauve_of, projected, shares
from care_eval.metrics.measure import Texts
from care_eval.metrics.readings import ChainEvaluator, NgramFeaturizer
from care_eval.models.chain import Chain
from care_eval.models.resources import one_thread
from care_eval.study.bounds import ALPHA
from care_eval.study.declarations.metric import metric_named
from care_eval.study.shards import default_buckets
from care_eval.tasks.corpora import PASSAGE_WORDS, sotu_passages

METRICS = ("mauve", "ppl", "ppl_distance", "self_bleu", "distinct_3", "entropy", "bigram_sq")
WORDS, CANDIDATES = 32, 5


@cache
def chain() -> Chain:
    return Chain.fit(lambda: sotu_passages(PASSAGE_WORDS))


@dataclass(frozen=True)
class Sampler:
    """Walks the chain at a temperature, with noise that it shares with no other sampler."""

    temperature: float = 1
    #: The share of words that ignore the one before, as those of one parallel step do.
    careless: float = 0
    #: The share of its texts that the filter rejects.
    rejected: float = 0
    #: Whether it is careless on a half of the documents only, the same in every seed.
    by_document: bool = False
    noise: int = 0

    def walks(self, starts: np.ndarray, study: int, seed: int) -> np.ndarray:
        steps = chain().transitions ** (1 / self.temperature)
        ends = np.vstack([steps / steps.sum(axis=1, keepdims=True), chain().stationary]).cumsum(axis=1)
        rng, words = np.random.default_rng([study, seed, self.noise]), [starts]
        hard = np.random.default_rng([study, 10**6, self.noise]).random(len(starts)) < (0.5 if self.by_document else 1)
        for _ in range(WORDS):
            before = np.where(hard & (rng.random(len(starts)) < self.careless), -1, words[-1])
            words.append((ends[before, :-1] < rng.random((len(starts), 1))).sum(axis=1))
        return np.stack(words[1:], axis=1)


@dataclass(frozen=True)
class Size:
    seeds: int = 3
    texts: int = 250
    #: Whether all seeds continue the same documents.
    shared: bool = False


def read(starts: np.ndarray, walks: np.ndarray, blank: np.ndarray) -> Texts:
    ids: list[list[int]] = [[] if empty else walk for walk, empty in zip(walks.tolist(), blank, strict=True)]
    prefixes, texts = [chain().words[start] for start in starts], [chain().whole([], each) for each in ids]
    return Texts.read(prefixes, texts, ids, ChainEvaluator(chain()), NgramFeaturizer())


def draw(sampler: Sampler, study: int, seed: int, size: Size) -> Draw:
    corpus = 0 if size.shared else seed
    starts = np.random.default_rng([study, corpus, 10**7]).choice(len(chain().words), size.texts, p=chain().stationary)
    blank = np.random.default_rng([study, seed, 10**8]).random(size.texts) < sampler.rejected
    texts = read(starts, sampler.walks(starts, study, seed), blank)
    human = read(starts, Sampler(noise=10**9).walks(starts, study, corpus), np.zeros_like(blank))
    documents = corpus * size.texts + np.arange(size.texts)
    return Draw(documents, texts, human, default_buckets(size.texts), chain(), starts[:, None].tolist())


def value(own: Draw, name: str, quick: bool = True) -> float:
    """Of a cell, as its scorer gives it."""
    accepted = own.texts.accepted
    if name == "mauve":
        sides = own.texts.last[accepted], own.references.last[accepted]
        with one_thread():
            # Our own projection gives the scorer's, in a quarter of the time.
            labels = np.stack(clustered(projected(np.concatenate(sides)), own.buckets, quick))
        weights = np.ones((len(sides[0]), 1))
        return float(mauve_of(*(shares(side, weights, own.buckets) for side in np.split(labels, 2, axis=1))).mean())
    if name == "ppl_distance":
        ppl = {
            "ppl": own.texts[accepted].perplexity,
            "ppl_human": own.references[accepted].perplexity,
        }
        return float(with_ppl_distance(pd.DataFrame([ppl]))[name].iloc[0])
    metric = metric_named(name)
    given = (chain(), own.prefix_ids, own.texts.token_ids) if metric.of == "chain" else (own.texts[accepted],)
    assert metric.compute is not None
    return float(metric.compute(*given))


def test(sides: Sequence[Sequence[Draw]], name: str, quick: bool) -> dict[str, Any]:
    frames = [
        pd.DataFrame({name: [value(own, name, quick) for own in side], "samples_hash": str(number)})
        for number, side in enumerate(sides)
    ]
    first, second = (frame.assign(task="sotu_prefix", setup="") for frame in frames)

    def measure(asked: Sequence[pd.DataFrame], _: str) -> StandardError | None:
        found = error_by_document([sides[int(side["samples_hash"].iloc[0])] for side in asked], name)
        return found and StandardError(*found, 0)

    return paired(first, second, name, ErrorsByDocument(measure=measure))


#: From a study's number to the draws of its two sides, for each metric.
Case = Callable[[int], Callable[[str], list[list[Draw]]]]


def two(a: Sampler, b: Sampler, size: Size) -> Case:
    def study(number: int) -> Callable[[str], list[list[Draw]]]:
        sides = [[draw(each, number, seed, size) for seed in range(size.seeds)] for each in (a, replace(b, noise=1))]
        return lambda _: sides

    return study


def tuned(sampler: Sampler, size: Size, trial_seed: int = 1000) -> Case:
    """The best of several candidates against one, where all are alike. Trials of seed 0 are the test's texts."""

    def study(number: int) -> Callable[[str], list[list[Draw]]]:
        candidates = [replace(sampler, noise=noise) for noise in range(CANDIDATES + 1)]
        trials = [draw(each, number, trial_seed, size) for each in candidates[:-1]]
        side = cache(lambda place: [draw(candidates[place], number, seed, size) for seed in range(size.seeds)])

        def sides(name: str) -> list[list[Draw]]:
            # Entropy has no better direction, so it follows the choice by perplexity.
            by = "ppl" if name == "entropy" else name
            cells = pd.DataFrame({"unmask_temp": range(CANDIDATES), by: [value(trial, by) for trial in trials]})
            cells = cells.assign(setup="", strategy="none", token_temp=1, steps=1, nfe=1, seed=0)
            chosen = judge_trials(cells.assign(samples_hash=cells.index), by)["chosen"]
            return [side(int(chosen.argmax())), side(CANDIDATES)]

        return sides

    return study


def simulate(case: Case, studies: int, metrics: Sequence[str] = METRICS, quick: bool = True) -> pd.DataFrame:
    """By metric: the shares of `verdicts` and of intervals that `cover` the mean `gap` of all the studies."""
    tests = pd.DataFrame(
        test(sides(name), name, quick) | {"metric": name} for sides in map(case, range(studies)) for name in metrics
    )
    truth = tests.groupby("metric")["gap"].transform("mean")
    tests = tests.assign(
        verdicts=tests["p"] <= ALPHA, cover=truth.between(tests["ci_low"], tests["ci_high"]), gap=truth
    )
    return tests.groupby("metric", sort=False)[["verdicts", "cover", "gap", "se"]].mean()


_HOT, _FLAWED = Sampler(1.05), Sampler(careless=0.1, by_document=True)
#: For each metric, two different samplers whose temperatures were searched to give equal scores.
EQUAL_SCORES = {
    "mauve": (Sampler(0.8), Sampler(1.367)),
    "ppl": (Sampler(), Sampler(0.927, 0.03)),
    "ppl_distance": (Sampler(0.9), Sampler(1.1026)),
    "self_bleu": (Sampler(), Sampler(0.985, 0.03)),
    "distinct_3": (Sampler(), Sampler(0.978, 0.03)),
    "entropy": (Sampler(), Sampler(1.004, 0.03)),
    "bigram_sq": (Sampler(0.9), Sampler(1.136)),
}
#: Where MAUVE's joint gap is not the published one.
UNLIKE = {
    "cold against careless, both at a MAUVE of 0.7": (Sampler(0.671), Sampler(1, 0.9)),
    "a true gap, both under a MAUVE of 0.2": (Sampler(0.5), Sampler(0.42)),
}
#: A perplexity of 32.4 against 30.3, and a MAUVE gap of 0.03.
GAPS = {"ppl": (Sampler(1.102), Sampler(1.066)), "mauve": (Sampler(), Sampler(0.831))}


def null_cases(size: Size) -> dict[str, Case]:
    return {
        "one sampler": two(_HOT, _HOT, size),
        "one seed": two(_HOT, _HOT, replace(size, seeds=1)),
        "30% of one side rejected": two(_HOT, replace(_HOT, rejected=0.3), size),
        "seeds share their documents": two(_FLAWED, _FLAWED, replace(size, shared=True)),
        f"best of {CANDIDATES} after tuning": tuned(_HOT, size),
    }


def results(studies: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """Only where power is measured do the cells take mauve-text's thorough k-means, which is most of the time."""

    def each(pairs: dict[str, tuple[Sampler, Sampler]], size: Size, quick: bool = True) -> pd.DataFrame:
        return pd.concat(simulate(two(*pair, size), studies, [name], quick) for name, pair in pairs.items())

    yield from ((name, each({"mauve": pair}, Size())) for name, pair in UNLIKE.items())
    yield "a true gap", each(GAPS, Size(), quick=False)
    yield "different samplers, equal scores", each(EQUAL_SCORES, Size())
    yield from ((name, simulate(case, studies)) for name, case in null_cases(Size()).items())
    yield "a true gap, one seed", each(GAPS, Size(seeds=1), quick=False)
    for name in ("one seed", "seeds share their documents"):
        yield f"{name}, ten times the studies", simulate(null_cases(Size())[name], 10 * studies, ["ppl"])


if __name__ == "__main__":
    for title, table in results(int(sys.argv[1]) if sys.argv[1:] else 100):
        print(title, table.to_string(), "", sep="\n", flush=True)
