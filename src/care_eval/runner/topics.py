"""What the warm process imports. A job imports whatever else it needs, so an omission here only costs time."""

from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module

from care_eval.deferred import Function, deferred_imports
from care_eval.planning.products import PRODUCTS
from care_eval.study.shards import ScoreShard, Shard

with deferred_imports():
    from care_eval.metrics.mauve_score import import_without_networks
    from care_eval.report import pages
    from care_eval.store.files import library_versions

NETWORKS = "networks"
#: Scripts that may use a GPU. A fork could not, once any library had asked the driver for one.
ON_DEVICE = ("generate_shard", "time_cells", "score_shard", "canary")


def _behind(kind: str) -> list[str]:
    return [module for product in PRODUCTS if product.kind == kind for module in product.modules]


#: In the order of the pipeline, and but for the networks under their script's name. A function is called.
TOPICS: dict[str, list[str | Function]] = {
    "record": ["care_eval.stages.record", library_versions],
    NETWORKS: ["care_eval.models.loading.checkpoint", "care_eval.metrics.networks", "transformers.modeling_utils"],
    "prompts": ["care_eval.stages.prepare.prompts", "pyarrow.pandas_compat", "pandas"],
    "generate_shard": ["care_eval.stages.generate.shard", "pyarrow.pandas_compat", "pandas"],
    "score_shard": [
        "care_eval.stages.score.shard",
        "care_eval.protocols.prefix.scorer",
        import_without_networks,
    ],
    "cells": ["care_eval.stages.report.tabulate", "pyarrow.pandas_compat"],
    "table": ["care_eval.stages.report.tabulate", "care_eval.stages.report.stored_texts", *_behind("table")],
    "figure": ["care_eval.stages.report.draw", *_behind("figure"), pages.rehearse],
}


def topics_of(rules: Iterable[str], work: Iterable[Shard | ScoreShard]) -> list[str]:
    """For these rules, with `work` to be done on this machine."""
    has_weights = any(job.prompts.model.source if isinstance(job, Shard) else job.scoring.networks for job in work)
    return [*rules, *[NETWORKS] * has_weights]


def preload(topic: str) -> None:
    for name in TOPICS[topic]:
        # The job will meet the same fault, and report it.
        with suppress(Exception):
            if isinstance(name, str):
                import_module(name)
            else:
                name()
