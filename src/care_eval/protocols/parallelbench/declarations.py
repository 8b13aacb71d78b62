"""ParallelBench's tasks, in either edition or with items of our own, and its methods as strategies."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from care_eval.deferred import Function, deferred_imports
from care_eval.protocols.parallelbench.names import HUB, PB_BUNDLES, PB_TASKS, TEXT_TASKS, corpus_label, locate
from care_eval.study.declarations.strategy import Dial, NoiseLaw, Setting, Strategy
from care_eval.study.declarations.task import GENERATED, THINKING, Task
from care_eval.study.fingerprints import absolute

with deferred_imports():
    from care_eval.protocols.parallelbench import methods
    from care_eval.protocols.parallelbench.items import ask_items
    from care_eval.protocols.parallelbench.marks import output_scorer, outputs_by_sample, require_server

if TYPE_CHECKING:
    from care_eval.planning.registry import Registry
    from care_eval.study.config import Study
    from care_eval.study.shards import Shard
    from care_eval.study.specs import Corpus


@dataclass(frozen=True, kw_only=True)
class ParallelBenchTask(Task):
    def corpus(self, data: str | None, registry: "Registry") -> dict[str, Any]:
        if data is None or data == GENERATED:
            return {"data": data, "edition": data or "2026"}

        def read() -> list[dict[str, Any]]:
            items, templates, edition = locate(Path(absolute(data)), self.name)
            fingerprint = registry.joint_fingerprint(items, [templates] if templates else [])
            return [{"data": items, "fingerprint": fingerprint, "templates": templates, "edition": edition}]

        return dict(registry.as_planned(f"{absolute(data)}::{self.name}", read)[0])

    def label(self, corpus: "Corpus") -> str:
        return super().label(corpus) if corpus.edition is None else corpus_label(corpus.edition)

    def obstacle(self, data: str | None) -> str | None:
        return "has no generated items" if data == GENERATED and self.name in TEXT_TASKS else None

    def scoring(self, shards: Sequence["Shard"], study: "Study", registry: "Registry") -> dict[str, Any]:
        if self.name not in TEXT_TASKS or study.languagetool is None:
            return {}
        fields: dict[str, Any] = {"languagetool": study.languagetool}
        if (PB_TASKS[self.name][1], shards[0].prompts.corpus.edition) == ("paraphrasing", "2025"):
            fields["featurizer"] = registry.resolve(study.bertscore_model, "bertscore_model")
        return fields


PARALLELBENCH = tuple(
    ParallelBenchTask(
        name=task,
        summary=f"ParallelBench's {group}/{name}",
        bundles=tuple(bundle for bundle in PB_BUNDLES if task in PB_BUNDLES[bundle]),
        source=HUB,
        files="*",
        has_editions=True,
        items=108,
        prompt_tokens=200,
        prompts=ask_items,
        scorer=output_scorer,
        by_sample=outputs_by_sample,
        corrections=(THINKING,),
        check_server=require_server,
    )
    for task, (group, name) in PB_TASKS.items()
)


def _method(name: str, like: str, build: Function, settings: dict[str, Setting], **others: Any) -> Strategy:
    return Strategy(
        f"pb_{name}", f"ParallelBench commits as {like} does, at its own pace", settings, build=build, **others
    )


_FIXED_PACE = {"dream_counts": Setting(False, meaning="Dream's pace, in place of LLaDA's")}
# methods.py has their code.
METHODS = (
    _method("random", "random_order", methods.random, _FIXED_PACE, noise_law=NoiseLaw.RANDOM),
    _method("left_to_right", "left_to_right", methods.left_to_right, _FIXED_PACE, noise_law=NoiseLaw.POSITION),
    _method("confidence_topk", "none", methods.confidence_topk, _FIXED_PACE),
    _method("topk_margin", "margin", methods.topk_margin, _FIXED_PACE, noise_law=NoiseLaw.MARGIN),
    _method("entropy_topk", "entropy", methods.entropy_topk, _FIXED_PACE, noise_law=NoiseLaw.ENTROPY),
    # Upstream's rules know no limit on steps, and one would pass for speed.
    _method(
        "confidence_threshold",
        "threshold",
        methods.confidence_threshold,
        {"alg_threshold": Setting(0.9, at_least=0, at_most=1, meaning="the confidence that a commit needs")},
        adaptive=True,
        dial=Dial("alg_threshold", 0.0, 1.0),
        own_pace=True,
    ),
    _method(
        "confidence_factor",
        "factor",
        methods.confidence_factor,
        {"alg_factor": Setting(1.0, above=0, meaning="as f of the strategy factor")},
        adaptive=True,
        dial=Dial("alg_factor", 0.001, 1000.0),
        own_pace=True,
    ),
)
