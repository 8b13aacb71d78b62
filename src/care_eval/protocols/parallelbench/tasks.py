"""ParallelBench's tasks, in either edition or with items of our own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from care_eval.deferred import deferred_imports
from care_eval.protocols.parallelbench.names import BUNDLES, HUB, PARTS, TEXT_TASKS, corpus_label, locate
from care_eval.study.declarations.task import GENERATED, THINKING, Task

with deferred_imports():
    from care_eval.protocols.answers.marks import answers_and_items
    from care_eval.protocols.parallelbench.grammar import require_server
    from care_eval.protocols.parallelbench.items import ask_items
    from care_eval.protocols.parallelbench.marks import output_scorer

if TYPE_CHECKING:
    from care_eval.planning.registry import Registry
    from care_eval.study.config import Study
    from care_eval.study.shards import Shard
    from care_eval.study.specs import Corpus


@dataclass(frozen=True, kw_only=True)
class ParallelBenchTask(Task):
    def corpus(self, data: str | None, registry: "Registry") -> dict[str, Any]:
        from care_eval.planning.registry import absolute  # Late, since it imports the tasks.

        if data is None or data == GENERATED:
            return {"data": data, "edition": data or "2026"}
        items, found, edition = locate(Path(absolute(data)), self.name)
        templates = None if found is None else str(found)
        fingerprint = registry.joint_fingerprint(str(items), filter(None, [templates]))
        return {"data": str(items), "fingerprint": fingerprint, "templates": templates, "edition": edition}

    def label(self, corpus: "Corpus") -> str:
        return super().label(corpus) if corpus.edition is None else corpus_label(corpus.edition)

    def obstacle(self, data: str | None) -> str | None:
        return "has no generated items" if data == GENERATED and self.name in TEXT_TASKS else None

    def scoring(self, shards: Sequence["Shard"], study: "Study", registry: "Registry") -> dict[str, Any]:
        if self.name not in TEXT_TASKS or study.languagetool is None:
            return {}
        fields: dict[str, Any] = {"languagetool": study.languagetool}
        if (PARTS[self.name][1], shards[0].prompts.corpus.edition) == ("paraphrasing", "2025"):
            fields["featurizer"] = registry.resolve(study.bertscore_model, "bertscore_model")
        return fields


PARALLELBENCH = tuple(
    ParallelBenchTask(
        name=task,
        summary=f"ParallelBench's {group}/{name}",
        bundles=tuple(bundle for bundle in BUNDLES if task in BUNDLES[bundle]),
        source=HUB,
        files="*",
        has_editions=True,
        items=108,
        prompt_tokens=200,
        prompts=ask_items,
        scorer=output_scorer,
        corrections=(THINKING,),
        answered=answers_and_items,
        check_server=require_server,
    )
    for task, (group, name) in PARTS.items()
)
