"""The rule graph, top to bottom."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from care_eval.planning.record import StudyRecord
from care_eval.report.pages import WIDTH_INCHES
from care_eval.report.style import GREY, add_title

_LAYER_INCHES = 0.52
_COLUMNS = (0, 1, -1, 2, -2, 3, -3)
_ON_A_NODE = ("generate_shard", "time_cells", "score_shard")


def pages(study: StudyRecord, graph: Mapping[str, Any]) -> Iterator[Figure]:
    return graph_pages(study.name, graph["jobs"], graph["edges"])


def graph_pages(study: str, jobs: Mapping[str, int], edges: Sequence[Sequence[str]]) -> Iterator[Figure]:
    """An edge that a longer path implies is left out."""
    parents = {rule: sorted({source for source, target in edges if target == rule}) for rule in sorted(jobs)}
    ancestors: dict[str, set[str]] = {}
    depth: dict[str, int] = {}
    for rule in TopologicalSorter(parents).static_order():
        indirect = {ancestor for parent in parents[rule] for ancestor in ancestors[parent]}
        ancestors[rule], parents[rule] = indirect | {*parents[rule]}, [p for p in parents[rule] if p not in indirect]
        depth[rule] = 1 + max((depth[parent] for parent in parents[rule]), default=-1)
    # Each rule stands just above its first use. Those that could have run earlier keep clear of the main line.
    layer_of: dict[str, int] = {}
    for rule in sorted(parents, key=lambda rule: -depth[rule]):
        layer_of[rule] = min((layer_of[child] - 1 for child in parents if rule in parents[child]), default=depth[rule])
    layers = defaultdict(list)
    for rule in sorted(parents, key=lambda rule: layer_of[rule] - depth[rule]):
        layers[layer_of[rule]].append(rule)
    places = {rule: (x, y) for y, same in layers.items() for x, rule in zip(_COLUMNS, same, strict=False)}

    page = Figure(figsize=(WIDTH_INCHES, _LAYER_INCHES * len(layers) + 0.6), layout="constrained")
    axes = page.subplots()
    for rule, (x, y) in places.items():
        colour = "#FBE3CF" if rule in _ON_A_NODE else "#E3EEF7"
        box = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": GREY, "linewidth": 0.6}
        axes.text(x, y, f"{rule} × {jobs[rule]}", ha="center", va="center", bbox=box)
    for source, rule in ((parent, child) for child in parents for parent in parents[child]):
        (x0, y0), (x1, y1) = places[source], places[rule]
        arrow: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 7, "linewidth": 0.6, "color": GREY}
        axes.add_patch(FancyArrowPatch((x0, y0 + 0.2), (x1, y1 - 0.2), shrinkA=0, shrinkB=0, **arrow))
    across = [x for x, _ in places.values()]
    axes.set(xlim=(min(across) - 0.6, max(across) + 0.6), ylim=(len(layers) - 0.6, -0.4))
    axes.axis("off")
    add_title(page, f"In the study {study}", "those in orange run on a cluster's nodes")
    yield page
