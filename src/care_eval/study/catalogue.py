"""The built-in strategies and their settings. docs/strategies.md has their definitions and sources."""

import math
from dataclasses import dataclass, field

Value = bool | int | float | str


@dataclass(frozen=True)
class Setting:
    default: Value
    above: float = -math.inf
    at_most: float = math.inf
    at_least: float = -math.inf
    below: float = math.inf
    whole: bool = False

    def admits(self, number: float) -> bool:
        within = self.above < number < self.below and self.at_least <= number <= self.at_most
        return within and (number.is_integer() or not self.whole)

    @property
    def bounds(self) -> str:
        limits = {"above": self.above, "at least": self.at_least, "at most": self.at_most, "below": self.below}
        stated = " and ".join(f"{words} {limit}" for words, limit in limits.items() if math.isfinite(limit))
        return f"a whole number, {stated}" if self.whole else stated or "finite"


@dataclass(frozen=True)
class StrategyInfo:
    summary: str
    settings: dict[str, Setting] = field(default_factory=dict)
    remasks: bool = False


def _share(default: float) -> Setting:
    return Setting(default, above=0, at_most=1)


def _inner(default: float) -> Setting:
    return Setting(default, above=0, below=1)


def _count(default: int, at_least: int = 1, at_most: int = 10**6) -> Setting:
    return Setting(default, at_least=at_least, at_most=at_most, whole=True)


def _order(summary: str, **settings: Setting) -> StrategyInfo:
    return StrategyInfo(summary, settings)


def _remasking(summary: str, **settings: Setting) -> StrategyInfo:
    return StrategyInfo(summary, settings, remasks=True)


def _remdm(how: str, **settings: Setting) -> StrategyInfo:
    return _remasking(f"ReMDM: as ancestral, and remasks {how}", **settings, top_p=_share(1.0))


#: Any strategy can have these. Each is off by default, and then in no key.
COMMON = {"block": _count(0, at_least=0), "cfg": Setting(0.0, at_least=0), "untempered": Setting(False)}

#: What the protocol's rules remask. They share one schedule.
PROTOCOL_RULES = {
    "random": "tokens at random",
    "high_entropy": "where the prediction has the highest entropy",
    "low_confidence": "the least probable tokens",
    "conf_entropy": "by (1 - probability) x entropy",
    "agreement": "the tokens furthest behind the model's first choice",
    "running_confidence": "by the lowest mean probability since the commit",
}

ADAPTIVE_ORDERS = ("threshold", "factor", "eb_sampler", "klass", "pb_confidence_threshold", "pb_confidence_factor")

STRATEGIES = {
    "none": _order("commits the most confident candidates and never remasks"),
    **{
        name: _remasking(f"as none, and remasks {worst}", fraction=_share(0.15))
        for name, worst in PROTOCOL_RULES.items()
    },
    "origin": _order("Dream: commits each mask independently"),
    "maskgit": _order("Dream: commits the most confident candidates"),
    "entropy": _order("Dream: commits where the entropy is lowest"),
    "random_order": _order("commits masks in a random order"),
    "left_to_right": _order("commits the leftmost masks"),
    "ancestral": _order("MDLM: reveals each mask independently, and reuses a pass if none was", top_p=_share(1.0)),
    "remdm_cap": _remdm("at a capped rate", eta=_share(0.008)),
    "remdm_rescale": _remdm("at a share of the largest rate", eta=_share(0.015)),
    "remdm_conf": _remdm("more often where a commit was unconfident"),
    "remdm_loop": _remdm(
        "while the schedule is held", eta=_share(0.02), alpha=_inner(0.9), t_on=_inner(0.55), t_off=_inner(0.05)
    ),
    "rcr": _remasking("MDPO's RCR: keeps the highest stored confidences", running_max=Setting(False)),
    "p2": _remasking("P2 self-planning: keeps the likeliest fresh draws", eta=Setting(1.0, at_least=0)),
    "t2m": _remasking(
        "T2M: as none, and remasks tokens that have become improbable",
        tau=_share(0.5),
        limit=_count(3),
        rho=_share(0.25),
    ),
    "core": _remasking(
        "CoRe: as none, and replaces the least stable token now and then", every=_count(8), m=_count(32)
    ),
    "margin": _order("commits where the first choice is furthest ahead of the second"),
    "threshold": _order("Fast-dLLM: commits every confidence from tau on", tau=_share(0.9)),
    "factor": _order("Fast-dLLM: commits the top n while (n + 1)(1 - confidence) <= f", f=Setting(1.0, above=0)),
    "eb_sampler": _order("EB-Sampler: commits while the summed entropy is bounded", gamma=Setting(0.1, at_least=0)),
    "klass": _order(
        "KLASS: commits confident candidates whose prediction is steady",
        tau=_share(0.9),
        eps=Setting(0.01, above=0),
        history=_count(2),
    ),
    "dus": _order("DUS: reveals a coarse grid of positions, then finer ones", base=_count(2, at_least=2)),
    "best_of": _order("best_of:k is the likeliest of k samples of none; it samples colder", k=_count(2, 2, 1024)),
    **{
        f"pb_{name}": _order(f"ParallelBench's {name}", dream_counts=Setting(False))
        for name in ("random", "left_to_right", "confidence_topk", "topk_margin", "entropy_topk")
    },
    "pb_confidence_threshold": _order(
        "ParallelBench's confidence_threshold", alg_threshold=Setting(0.9, at_least=0, at_most=1)
    ),
    "pb_confidence_factor": _order("ParallelBench's confidence_factor", alg_factor=Setting(1.0, above=0)),
    "autoregressive": _order(
        "the reference: nucleus sampling from an autoregressive model, a pass per token", top_p=_share(0.95)
    ),
}
