"""What is kept of a study beside its tables."""

from collections import defaultdict
from functools import cached_property
from typing import Any

from care_eval.planning.grids import FactorialGrid
from care_eval.study.fields import Spec, unless_set
from care_eval.study.keys import study_key


class StudyRecord(Spec):
    """What the tables and figures need to know of a study."""

    name: str
    settings: dict[str, Any]
    score_shards: tuple[str, ...]
    #: By setup key, the names of models that would otherwise share one.
    labels: dict[str, str]
    #: By setup key. A data file counts by its content, and may have had another name when a cell was scored.
    corpora: dict[str, str]
    factorials: tuple[FactorialGrid, ...]
    tables: tuple[str, ...]
    figures: tuple[str, ...]
    #: The kind and name of each product that the grid does not support, and what it needs.
    skipped: tuple[tuple[str, str, str], ...]
    #: The reason, by the name of a model or a task.
    not_run: dict[str, str] = unless_set({})
    #: The name that the study gave a twin, by the name that it is stored under.
    twin_names: dict[str, str] = unless_set({})
    #: The rows of the table `tuning`, if the study is tuned.
    trials: tuple[dict[str, Any], ...] = unless_set(())
    #: By setup key, the name of each template.
    templates: dict[str, str] = unless_set({})
    #: By its name, the label of a featurizer that would pass for another model.
    featurizers: dict[str, str] = unless_set({})
    #: (name, setup key, strategy) of the cells that a recipe asked for.
    recipes: tuple[tuple[str, str, str], ...] = unless_set(())
    #: By method, the key that sets its dial, where a plug-in declares that.
    own_dials: dict[str, str] = unless_set({})
    #: By method, the law of noise of a plug-in's order, where that is not the law of `none`.
    own_noise_laws: dict[str, str] = unless_set({})
    #: The stems of its timing jobs.
    timings: tuple[str, ...] = unless_set(())

    @property
    def lacking(self) -> dict[str, list[tuple[str, str]]]:
        """The kind and name of the skipped products, by what the grid lacks for them."""
        found = defaultdict(list)
        for kind, name, lack in self.skipped:
            found[lack].append((kind, name))
        return found

    @property
    def omissions(self) -> list[str]:
        lines = [f"Not run: {model} {reason}." for model, reason in self.not_run.items()]
        for lack, products in self.lacking.items():
            names = ", ".join(f"the {kind} {name}" for kind, name in products)
            lines.append(f"Not built: {names} {'needs' if len(products) == 1 else 'need'} {lack}.")
        return lines

    @cached_property
    def key(self) -> str:
        return study_key(self)
