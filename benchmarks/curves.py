"""How often `compare --curve` errs, in simulated studies. `python -m benchmarks.curves [OF_ITEMS [OF_TEXTS]]`."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.verdicts import Sampler, Size, draw, value
from care_eval.analysis.curve_readings import Points, Reading, contributions, read_curves
from care_eval.analysis.groups import higher_is_better
from care_eval.stages.report.stored_texts import of_documents
from care_eval.study.bounds import ALPHA

DOUBLING = (8, 16, 32, 64, 128)
# The shares of an answer's luck that all cells have in common, and that those of one method do.
_OF_ITEM, _OF_METHOD = 0.5, 0.2
# The spread of the logarithm of an item's passes.
_COST_SPREAD = 0.4


def rising(cost: np.ndarray) -> np.ndarray:
    """From 0.24 at 8 passes to 0.78 at 128, and bent as real curves are."""
    return 0.8 * cost**1.6 / (cost**1.6 + 14**1.6)


@dataclass(frozen=True)
class Method:
    costs: Sequence[float] = DOUBLING
    accuracy: Callable[[np.ndarray], np.ndarray] = rising

    def answers(self, ease: np.ndarray, rng: np.random.Generator) -> Points:
        """Hard items take more passes."""
        costs, shape = np.array(self.costs, dtype=float), (len(self.costs), len(ease))
        luck = math.sqrt(_OF_ITEM) * ease + math.sqrt(_OF_METHOD) * rng.normal(size=len(ease))
        luck = luck + math.sqrt(1 - _OF_ITEM - _OF_METHOD) * rng.normal(size=shape)
        right = (luck > -special.ndtri(self.accuracy(costs))[:, None]).astype(float)
        passes = costs[:, None] * np.exp(-_COST_SPREAD * luck - _COST_SPREAD**2 / 2)
        return Points(passes.mean(axis=1), right.mean(axis=1), contributions(passes), contributions(right))


def true_values(a: Method, b: Method) -> tuple[float, float]:
    """The gap and the ratio of the lines through the true points, on a fine grid."""
    lines = [(np.log(each.costs), each.accuracy(np.array(each.costs, dtype=float))) for each in (a, b)]

    def mean_difference(one: Sequence[np.ndarray], other: Sequence[np.ndarray]) -> float:
        grid = np.linspace(max(one[0][0], other[0][0]), min(one[0][-1], other[0][-1]), 2000)
        return float(np.mean(np.interp(grid, one[0], one[1]) - np.interp(grid, other[0], other[1])))

    return mean_difference(*lines), math.exp(mean_difference(*(line[::-1] for line in lines)))


def _outcome(reading: Reading, gap: float, ratio: float) -> dict[str, Any]:
    """An end that nothing bounds leaves nothing out."""
    _, low, high = reading.ratio
    return {
        "gap told": reading.p <= ALPHA,
        "ratio told": low > 1 or high < 1,
        "gap covered": reading.ci_low <= gap <= reading.ci_high,
        "ratio covered": not (low > ratio or high < ratio),
        "ratio bounded": not math.isnan(low + high),
        "cross": bool(reading.crossings),
    }


def of_items(a: Method, b: Method, items: int, studies: int) -> pd.Series:
    """The share of the studies with each outcome."""
    outcomes, truth = [], true_values(a, b)
    for study in range(studies):
        rng = np.random.default_rng([study, items])
        ease = rng.normal(size=items)
        outcomes.append(_outcome(read_curves([(a.answers(ease, rng), b.answers(ease, rng))], items - 1, True), *truth))
    return pd.DataFrame(outcomes).mean()


EQUAL = {
    "equal, at the same costs": (Method(), Method()),
    "equal, at other costs": (Method(), Method((11, 23, 45, 90))),
    "equal, 9 points against 3": (Method((8, 11, 16, 23, 32, 45, 64, 90, 128)), Method((8, 32, 128))),
    "equal and flat": (Method(accuracy=lambda cost: 0.7 + 0 * cost), Method((8, 32, 128), lambda cost: 0.7 + 0 * cost)),
}
UNEQUAL = {
    "A takes 1.25 times fewer passes": (Method(accuracy=lambda cost: rising(1.25 * cost)), Method()),
    "A takes half the passes": (Method(accuracy=lambda cost: rising(2 * cost)), Method()),
    "A leads, and then they are equal": (Method(accuracy=lambda cost: np.maximum(0.5, rising(cost))), Method()),
    "they cross": (Method(accuracy=lambda cost: 0.3 + 0.45 * rising(cost)), Method()),
}

METRICS = ("mauve", "ppl", "self_bleu", "distinct_3")
#: The share of careless words at each number of passes.
_CARELESS = {8: 0.8, 16: 0.5, 32: 0.1}
#: B's share of rejected texts, and how much more careless it is.
TEXT_CASES = {"equal": (0.0, 1.0), "equal, 30% of B's texts rejected": (0.3, 1.0), "B is more careless": (0.0, 1.2)}


def of_texts(rejected: float, careless: float, studies: int, size: Size, metrics: Sequence[str]) -> pd.DataFrame:
    """By metric. The true gap and ratio of unequal curves are taken to be the means over all studies."""
    samplers = [Sampler(careless=share) for share in _CARELESS.values()]
    samplers += [Sampler(careless=careless * share, rejected=rejected, noise=1) for share in _CARELESS.values()]
    costs = np.broadcast_to(np.array([*_CARELESS] * 2, float)[:, None, None], (len(samplers), size.seeds, size.texts))
    readings: dict[str, list[Reading]] = {metric: [] for metric in metrics}
    for study in range(studies):
        draws = [[draw(sampler, study, seed, size) for seed in range(size.seeds)] for sampler in samplers]
        for metric in metrics:
            scores = np.array([np.mean([value(own, metric) for own in point]) for point in draws])
            sampled = of_documents(draws, metric, scores, costs)
            assert sampled is not None
            versions = sampled.split(len(_CARELESS))
            readings[metric].append(read_curves(versions, sampled.units - 1, higher_is_better(metric)))
    rows = {}
    for metric, own in readings.items():
        means = pd.DataFrame([(each.gap, math.log(each.ratio[0])) for each in own]).mean()
        truth = (0.0, 1.0) if careless == 1 else (means[0], math.exp(means[1]))
        rows[metric] = pd.DataFrame(_outcome(each, *truth) for each in own).mean()
    least = np.min([[each.p for each in own] for own in readings.values()], axis=0)
    rows["any, after Holm's correction"] = pd.Series({"gap told": np.mean(least <= ALPHA / len(metrics))})
    return pd.DataFrame(rows).T[rows[metrics[0]].index]


def results(studies: int, studies_of_texts: int) -> Iterator[tuple[str, pd.DataFrame]]:
    for items in (164, 1319) if studies else ():
        rows = {name: of_items(a, b, items, studies) for name, (a, b) in (EQUAL | UNEQUAL).items()}
        yield f"{items} items", pd.DataFrame(rows).T
    if studies:
        yield (
            "164 items: equal, with six times the studies",
            of_items(Method(), Method(), 164, 6 * studies).to_frame().T,
        )
    for name, case in TEXT_CASES.items() if studies_of_texts else ():
        yield f"250 texts: {name}", of_texts(*case, studies_of_texts, Size(seeds=1), METRICS)


if __name__ == "__main__":
    given = list(map(int, sys.argv[1:]))
    for title, table in results(*given, *(500, 100)[len(given) :]):
        print(title, table.round(3).to_string(), "", sep="\n", flush=True)
