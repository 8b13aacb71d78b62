"""The terms on which two strategies met: what each spent, and whatever else a reader of the conclusion must know."""

import math
from collections.abc import Iterator

import pandas as pd

from care_eval.analysis.arms import Arm, Pair, uncounted_work
from care_eval.analysis.budgets import MISSED, equal_nfe, told_apart
from care_eval.analysis.conclusions import Terms, deciding_metrics, in_a_list
from care_eval.analysis.groups import distance_of, held_equal, is_text
from care_eval.notes import notes_of
from care_eval.study.declarations.metric import metric_named
from care_eval.study.declarations.strategy import NoiseLaw
from care_eval.study.limit import Limit, flops_text
from care_eval.study.strategies import parse_strategy

#: The column that has a plug-in's law of noise, so that no reader needs its file.
OWN_NOISE_LAW = "own_noise_law"
#: Only the accepted texts are scored, so a side that loses this much more of its texts to the filter has paid for it.
_ACCEPTANCE_GAP = 0.1
#: Equal passes differ a little in FLOPs by the rows that they read. Beyond this ratio, as with a cache, a side pays.
_FLOPS_RATIO = 1.5


def terms_of(pair: Pair) -> Terms:
    a, b = pair.a, pair.b
    costs = list(_costs(pair))
    return Terms(
        a.strategy,
        b.strategy,
        _where(pair),
        a_pays=tuple(phrase for payer, phrase in costs if payer is a),
        b_pays=tuple(phrase for payer, phrase in costs if payer is b),
        remarks=(*_remarks(pair), *pair.conditions),
        void=" and ".join(_void_reasons(pair)),
        identical=a.samples == b.samples,
    )


def _where(pair: Pair) -> str:
    a, b = pair.a, pair.b
    if pair.asks_one_budget:
        compute = a.limit.spent_text(a["amount"])
    elif f"{a.nfe:.0f}" == f"{b.nfe:.0f}":
        compute = Limit("nfe", 0).spent_text(a.nfe)
    else:
        compute = f"{told_apart(a.nfe, b.nfe)} passes"
    shared = [f"{name} {a[name]:g}" for name in held_equal(a.rows) if a[name] == b[name]]
    return f"At {in_a_list([compute, *shared])}"


def _costs(pair: Pair) -> Iterator[tuple[Arm, str]]:
    """Each cost with the side that pays it."""
    a, b = pair.a, pair.b
    equal_passes, has_flops = equal_nfe(a.nfe, b.nfe), not math.isnan(a.flops + b.flops)
    if pair.equal_compute:
        uneven = max(a.flops, b.flops) > _FLOPS_RATIO * min(a.flops, b.flops)
        pays_in_flops = a["unit"] != "flops" and equal_passes and uneven
    else:
        pays_in_flops = has_flops and (a.has_own_work or b.has_own_work)
    if pays_in_flops:
        yield a if a.flops > b.flops else b, f"compute ({flops_text(a.flops)} FLOPs against {flops_text(b.flops)})"
    elif not pair.equal_compute:
        yield from ((arm, "compute (matrix products of its own)") for arm in (a, b) if arm.has_own_work)
        if not equal_passes:
            yield a if a.nfe > b.nfe else b, f"compute ({told_apart(a.nfe, b.nfe, ' passes against ')})"
    shares = a.mean("acceptance"), b.mean("acceptance")
    if abs(shares[0] - shares[1]) >= _ACCEPTANCE_GAP:
        yield a if shares[0] < shares[1] else b, f"accepted texts ({shares[0]:.0%} against {shares[1]:.0%})"


def _remarks(pair: Pair) -> Iterator[str]:
    a, b = pair.a, pair.b
    for metric in distance_of(a.rows)[:1]:
        if metric_named(metric).verdicts:
            yield f"the distance from the known truth is {a.mean(metric):z.3f} against {b.mean(metric):z.3f}"
    if is_text(a["task"]) and "mauve" not in deciding_metrics(a, b):
        yield "MAUVE was not measured"
    specs = {arm: parse_strategy(arm.strategy) for arm in (a, b)}
    tempering = [arm.strategy for arm, spec in specs.items() if spec.built_in and spec.built_in.own_temperatures]
    if len(tempering) == 1:
        yield f"{tempering[0]} draws at temperatures of its own"
    laws = [specs[arm].noise_law if pd.isna(arm[OWN_NOISE_LAW]) else arm[OWN_NOISE_LAW] for arm in (a, b)]
    if laws[0] != laws[1] and (a["unmask_temp"] or b["unmask_temp"] or NoiseLaw.RANDOM in laws):
        yield f"their laws of noise differ ({laws[0]}, against {laws[1]})"


def _void_reasons(pair: Pair) -> Iterator[str]:
    for arm in (pair.a, pair.b):
        if pair.asks_one_budget and arm["status"] == MISSED:
            yield from uncounted_work(arm) or [
                f"{arm.strategy} missed the budget with {arm.limit.spent_text(arm.spent)}"
            ]
        cells = arm.rows.filter(["notes", "note_codes"]).to_dict("records")
        if all("nothing_remasked" in (each.code for each in notes_of(cell)) for cell in cells):
            yield f"{arm.strategy} remasked nothing"
