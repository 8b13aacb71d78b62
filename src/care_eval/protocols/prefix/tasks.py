"""The tasks in which a text's first tokens are continued, and compared with how it really goes on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from care_eval.deferred import Function, deferred_imports
from care_eval.study.declarations.task import Correction, Task
from care_eval.study.protocol import QUICK_MAUVE_ABOVE

with deferred_imports():
    from care_eval.protocols.answers.marks import answers_and_items
    from care_eval.protocols.prefix.context_notes import context_notes
    from care_eval.protocols.prefix.own_prompts import check_prompts, whole_prompts
    from care_eval.protocols.prefix.prompts import cut_prefixes
    from care_eval.protocols.prefix.scorer import TextScorer
    from care_eval.tasks.corpora import sotu_passages

if TYPE_CHECKING:
    from care_eval.planning.registry import Registry
    from care_eval.study.config import Study
    from care_eval.study.shards import Shard


@dataclass(frozen=True, kw_only=True)
class PrefixTask(Task):
    asks: bool = False
    whole_prompts: bool = False
    token_temp: float = 1.0
    holds_out: bool = True
    prompts: Function = cut_prefixes
    scorer: Function = TextScorer
    answered: Function = answers_and_items
    caveats: Function | None = context_notes

    def scoring(self, shards: Sequence["Shard"], study: "Study", registry: "Registry") -> dict[str, Any]:
        # Imported late, since these import the tasks.
        from care_eval.planning.scoring import resolve_scorers
        from care_eval.study.requirements import sweeps_token_temp
        from care_eval.study.shards import default_buckets

        prompts = shards[0].prompts
        fields = {
            "mauve_buckets": study.mauve_buckets or default_buckets(prompts.samples),
            "quick_mauve": prompts.samples > QUICK_MAUVE_ABOVE if study.quick_mauve is None else study.quick_mauve,
            "frontier": sweeps_token_temp(cell for shard in shards for cell in shard.work),
        }
        if prompts.model.family == "markov":
            return fields | {"evaluator": prompts.model}
        evaluator, featurizer = resolve_scorers(study.evaluator, study.featurizer, registry)
        return fields | {"evaluator": evaluator, "featurizer": featurizer, "packed": prompts.model.is_packed}


OPENWEBTEXT = PrefixTask(
    name="openwebtext_prefix",
    summary="continue web pages from the last 100,000 rows of OpenWebText",
    source="Skylion007/openwebtext",
    revision="79d93d786212f7344586290adb811d4ae6a1762c",
    files="plain_text/train-00079-of-00080.parquet",
    last_rows=100_000,
)
LM1B = PrefixTask(
    name="lm1b_prefix",
    summary="continue runs of unrelated sentences from LM1B's test split",
    source="dvruette/lm1b",
    files="*test*.parquet",
    joins_rows=True,
)
SOTU = PrefixTask(
    name="sotu_prefix",
    summary="continue passages of State of the Union addresses; installed with the package",
    source="sotu",
    revision="0.1.2",
    installed=sotu_passages,
)
PROMPTS = PrefixTask(
    name="prompts",
    summary="continue your own whole prompts: --data with the field text, and optionally reference",
    source="prompts",
    whole_prompts=True,
    prompt_tokens=100,
    prompts=whole_prompts,
    check=check_prompts,
    corrections=(Correction("put no space before a reference that begins with a sign or a quote"),),
)
