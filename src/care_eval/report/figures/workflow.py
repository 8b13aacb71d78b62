"""The rule graph, top to bottom."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from care_eval.report.pages import WIDTH_INCHES, pdf_pages
from care_eval.report.style import GREY

_LAYER_INCHES = 0.52
_ON_A_NODE = ("generate_shard", "score_shard")


def save(path: Path, study: str, jobs: Mapping[str, int], edges: Sequence[Sequence[str]], caption: str) -> None:
    """An edge that a longer path implies is left out."""
    parents = {rule: sorted({source for source, target in edges if target == rule}) for rule in sorted(jobs)}
    ancestors: dict[str, set[str]] = {}
    depth: dict[str, int] = {}
    for rule in TopologicalSorter(parents).static_order():
        indirect = {ancestor for parent in parents[rule] for ancestor in ancestors[parent]}
        ancestors[rule], parents[rule] = indirect | {*parents[rule]}, [p for p in parents[rule] if p not in indirect]
        depth[rule] = 1 + max((depth[parent] for parent in parents[rule]), default=-1)
    layers = defaultdict(list)
    for rule in parents:
        # A rule without inputs stands just above its first use.
        uses = [depth[other] for other in parents if rule in parents[other]]
        layers[depth[rule] if parents[rule] or not uses else min(uses) - 1].append(rule)

    with pdf_pages(path, caption) as pdf:
        page = Figure(figsize=(WIDTH_INCHES, _LAYER_INCHES * len(layers) + 0.6), layout="constrained")
        axes, boxes = page.subplots(), {}
        for layer, rules in layers.items():
            for place, rule in enumerate(sorted(rules, key=lambda rule: not parents[rule])):
                colour = "#FBE3CF" if rule in _ON_A_NODE else "#E3EEF7"
                box = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": GREY, "linewidth": 0.6}
                label = f"{rule} × {jobs[rule]}"
                boxes[rule] = axes.text(place - (len(rules) - 1) / 2, layer, label, ha="center", va="center", bbox=box)
        for source, rule in ((parent, child) for child in parents for parent in parents[child]):
            (x0, y0), (x1, y1) = boxes[source].get_position(), boxes[rule].get_position()
            arrow: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 7, "linewidth": 0.6, "color": GREY}
            axes.add_patch(FancyArrowPatch((x0, y0 + 0.2), (x1, y1 - 0.2), shrinkA=0, shrinkB=0, **arrow))
        reach = max(2, max(map(len, layers.values())) / 2)
        axes.set(xlim=(-reach, reach), ylim=(len(layers) - 0.6, -0.4))
        axes.axis("off")
        page.suptitle(f"The rules of the study {study}", fontweight="bold", fontsize=9)
        page.supxlabel(
            "Each with its number of jobs. Those in orange run on a cluster's nodes.", fontsize=6.5, color=GREY
        )
        pdf.savefig(page)
