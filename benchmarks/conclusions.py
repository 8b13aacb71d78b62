"""How often a conclusion errs on the chain, whose truth is known. `python -m benchmarks.conclusions [equal] [truth]`.

Each pair of samplers is a comparison of its own, so Holm's correction runs over only its four metrics.
"""

import random
import sys
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.studies import prepared
from benchmarks.verdicts import WORDS, Sampler, Size, chain, draw, read
from care_eval.analysis.arms import Arm, Pair, arms_of
from care_eval.analysis.budgets import by_level
from care_eval.analysis.comparison import deciding_tests
from care_eval.analysis.conclusions import BETTER, WORSE, Terms, word_for
from care_eval.analysis.paired import ErrorsByDocument, StandardError, Test
from care_eval.analysis.terms import terms_of
from care_eval.analysis.verdicts import concluded
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.metrics.by_document import Draw, error_by_document
from care_eval.metrics.measure import Measurer
from care_eval.models.markov import MarkovDenoiser
from care_eval.stages.report.stored_texts import StoredTexts
from care_eval.stages.report.tabulate import joined_cells
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import AUTOREGRESSIVE, STRATEGIES, parse_strategy

#: A strategy, its steps and its unmask_temp: an exact sampler, a collapse, a mild flaw and impossible pairs.
EQUAL = (("random_order", WORDS, 0.0), ("none", 16, 0.0), ("none", 16, 0.25), ("high_entropy", 16, 0.25))
GRID = {
    "models": ["markov"],
    "tasks": ["sotu_prefix"],
    "strategies": [name for name in STRATEGIES if name != AUTOREGRESSIVE],
    "nfe": [8, WORDS],
    "unmask_temp": [0, 0.25],
    "seeds": [42],
    "samples": 200,
    "prefix_tokens": 8,
    "generate_tokens": WORDS,
}
#: A conclusion points away from the truth if the winner's bigram_kl is higher by more than this.
AWAY = 0.02
#: A pair's tests take a fifth of a second, so only so many are drawn at random.
MOST_PAIRS = 400
_NO_TERMS = Terms("a", "b", "")


def between_equals(strategy: str, steps: int, unmask_temp: float, study: int, size: Size) -> str:
    """The conclusion of one study, whose sides continue the same prompts with independent noise."""
    procedure, settings = procedure_of(parse_strategy(strategy)), DecodeSettings(WORDS, steps, unmask_temp, 1.0)
    draws: list[list[Draw]] = [[], []]
    rows = []
    for seed in range(size.seeds):
        true = draw(Sampler(), study, seed, size)
        starts, measurer = np.ravel(true.prefix_ids), Measurer(true.references, true.texts.last, true.buckets)
        for side, own in enumerate(draws):
            noise = Noise(2 * (study * size.seeds + seed) + side, range(size.texts))
            tokens = generate(MarkovDenoiser(chain(), WORDS), true.prefix_ids, procedure, settings, noise).tokens
            texts = read(starts, tokens.numpy(), np.zeros(size.texts, dtype=bool))
            own.append(Draw(true.documents, texts, true.references, true.buckets))
            rows.append(measurer.measure(texts)[0] | {"seed": seed, "samples_hash": str(side)})

    def measure(sides: Sequence[pd.DataFrame], metric: str) -> StandardError | None:
        found = error_by_document([draws[int(side["samples_hash"].iloc[0])] for side in sides], metric)
        return found and StandardError(*found, size.seeds * size.texts)

    cells = pd.DataFrame(rows).assign(task="sotu_prefix", setup="").set_index("seed")
    pair = Pair({}, *(Arm(side) for _, side in cells.groupby("samples_hash")))
    return word_for(deciding_tests([pair], ErrorsByDocument(measure=measure))[0], _NO_TERMS)


def equal_samplers(studies: int, size: Size, first: int = 0) -> pd.DataFrame:
    """The studies take the `EQUAL` samplers in turn."""
    cases = ((EQUAL[number % len(EQUAL)], number) for number in range(first, first + studies))
    return pd.DataFrame(
        {"sampler": "{} at {} steps, unmask_temp {}".format(*case), "conclusion": between_equals(*case, number, size)}
        for case, number in cases
    )


def _fair_pairs(cells: pd.DataFrame) -> Iterator[Pair]:
    """All pairs within one budget and temperature. Strategies that write the same texts count as one."""
    seen = set()
    for _, same in by_level(cells).groupby(["level", "unmask_temp"]):
        for a, b in combinations(arms_of(same), 2):
            pair, samples = Pair({}, a, b), frozenset((a.samples, b.samples))
            if len(samples) == 2 and samples not in seen and pair.equal_compute and not terms_of(pair).void:
                seen.add(samples)
                yield pair


def _alone(tests: Sequence[Test], metric: str) -> str:
    """What the same rule concludes from one metric, which needs no correction."""
    own = concluded(pd.DataFrame([test for test in tests if test["metric"] == metric]), of_first=True)
    return word_for(own.to_dict("records"), _NO_TERMS)


def against_the_truth(grid: dict[str, Any]) -> pd.DataFrame:
    """A row for each pair, with its conclusions, and how much `further` from the truth its first side is."""
    with prepared(grid) as study:
        study.generate()
        study.score()
        cells, rows = joined_cells(study.store, study.plan.record), []
        errors = ErrorsByDocument(measure=StoredTexts(study.store, study.plan.record))
        pairs = list(_fair_pairs(cells))
        print(f"Up to {MOST_PAIRS} of {len(pairs)} pairs are tested.", flush=True)
        for pair in random.Random(0).sample(pairs, len(pairs))[:MOST_PAIRS]:
            (tests,), a, b = deciding_tests([pair], errors), pair.a, pair.b
            row = {"a": a["strategy"], "b": b["strategy"], "level": a["level"], "unmask_temp": a["unmask_temp"]}
            row |= {"all four": word_for(tests, terms_of(pair)), "further": a.mean("bigram_kl") - b.mean("bigram_kl")}
            rows.append(row | {metric: _alone(tests, metric) for metric in ("mauve", "ppl")})
    return pd.DataFrame(rows)


def points_away(pairs: pd.DataFrame, rule: str) -> pd.Series:
    """For each pair that has a winner by the `rule`. One side's `worse` is the other's `better`."""
    return (pairs["further"] * pairs[rule].map({BETTER: 1, WORSE: -1})).dropna() > AWAY


def _share(marks: pd.Series) -> str:
    return f"{marks.sum()} of {len(marks)} ({marks.mean():.1%})"


def main(parts: Sequence[str]) -> None:
    if "equal" in parts:
        runs = {"one seed": equal_samplers(200, Size(1, 100)), "three": equal_samplers(60, Size(3, 100), first=200)}
        studies = pd.concat(runs, names=["seeds"]).reset_index()
        wrong = studies["conclusion"].isin([BETTER, WORSE])
        low, high = stats.binomtest(int(wrong.sum()), len(wrong)).proportion_ci()
        print(pd.crosstab([studies["seeds"], studies["sampler"]], studies["conclusion"]).to_string())
        print(f"Better or worse between equal samplers: {_share(wrong)}, 95% interval {low:.1%} to {high:.1%}\n")
    if "truth" in parts:
        pairs = against_the_truth(GRID)
        print(pd.crosstab([pairs["level"], pairs["unmask_temp"]], pairs["all four"], margins=True).to_string())
        print(f"{pairs[['a', 'b']].stack().nunique()} strategies have a pair.")
        for rule in ("all four", "mauve", "ppl"):
            print(f"Winners by {rule} that are further from the truth: {_share(points_away(pairs, rule))}")
        away = points_away(pairs, "all four")
        print(pairs.loc[away.index[away]].to_string(index=False))


if __name__ == "__main__":
    main(sys.argv[1:] or ("equal", "truth"))
