"""The key of everything that is stored: a hash of all that decides its content.

Users' stores are found by these, and tests/study/test_golden_keys.py holds them still. So a part that was added to a
key is left out wherever it has its default.
"""

import hashlib
import json
import re
from typing import TYPE_CHECKING, Any

from care_eval.study.declarations.axis import OPTIONAL, optional_levels

if TYPE_CHECKING:
    from care_eval.study.cells import Cell
    from care_eval.study.fields import Spec
    from care_eval.study.shards import ScoreShard, Scoring, Shard
    from care_eval.study.specs import Corpus, ModelSpec, PromptSet

#: Raise a stage's version when the same inputs give other outputs; tests/test_golden.py says when.
STAGE_VERSIONS = {"prompts": 1, "samples": 1, "scores": 1}
#: Raise these when a budget would get other steps, or another setting of its dial.
BUDGET_SEARCH_VERSION, DIAL_SEARCH_VERSION = 1, 1
#: What a name or a message adds for each part of a corpus.
PARTS = {"": "", "tuning": " in the fifth for tuning", "test": " outside the fifth for tuning"}


def digest(*parts: Any) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def model_key(model: "ModelSpec") -> str:
    # Chat settings reach a cell only through the prompts of a task that uses them, and packing reaches only the scores.
    ignored = {"adapter", "files", "code", "tokenizer", "chat", "chat_format", "thinking", "packed"}
    if not model.on_hub:
        ignored.add("source")
    return digest(model.model_dump(mode="json", exclude=ignored, exclude_defaults=True))


def corpus_key(corpus: "Corpus") -> str:
    hub = corpus.info.source, corpus.revision, corpus.info.files, corpus.info.last_rows
    plugin = corpus.plugin.fingerprint if corpus.plugin else None
    return digest(corpus.task, corpus.fingerprint or hub, *_given(corpus.shots_fingerprint, corpus.edition, plugin))


def setup_key(prompts: "PromptSet") -> str:
    model, sizes = prompts.model, (prompts.samples, prompts.prefix_tokens, prompts.generate_tokens)
    parts: list[Any] = [STAGE_VERSIONS["prompts"], model.key, prompts.corpus.key, sizes]
    if prompts.corpus.info.asks:
        parts += [model.chat, model.chat_format]
    parts += _given(prompts.part, prompts.template.key if prompts.template else None)
    if prompts.corpus.info.asks and model.thinking is not None:
        parts.append({"thinking": model.thinking})
    return digest(*parts, *_given(prompts.corrections))


def prompts_key(prompts: "PromptSet") -> str:
    return digest(prompts.setup_key, prompts.seed)


def cell_key(cell: "Cell") -> str:
    settings, code = cell.strategy.settings, []
    if plugin := cell.strategy.plugin:
        settings = {
            k: value for k, value in settings.items() if k not in plugin.mixed_in or value != plugin.defaults[k]
        }
        code = [each for part in plugin.parts for each in (part.class_name, part.fingerprint)]
    # The amount tells a budget's unit, since FLOPs begin above the most passes.
    numbers = [cell.limit.amount, *(level for name, level in cell.axes.items() if name not in OPTIONAL)]
    parts = [cell.prompts.key, [cell.strategy.title, settings, *code], numbers]
    parts += _given(_version(cell.version), optional_levels(cell.axes))
    if dial := cell.searched_dial:
        return digest("dial", (STAGE_VERSIONS["samples"], DIAL_SEARCH_VERSION), dial, *parts)
    if cell.limit.is_budget:
        return digest("budget", (STAGE_VERSIONS["samples"], BUDGET_SEARCH_VERSION), *parts)
    return digest(STAGE_VERSIONS["samples"], *parts)


def shard_key(shard: "Shard") -> str:
    return digest(sorted(cell.key for cell in shard.work), *_given(shard.likelihood_draws))


def scoring_key(scoring: "Scoring") -> str:
    parts = [STAGE_VERSIONS["scores"], scoring.evaluator.key, scoring.featurizer.key, scoring.mauve_buckets]
    parts += _given(scoring.likelihood_draws, scoring.languagetool)
    if scoring.frontier:
        parts.append("frontier")
    if scoring.quick_mauve:
        parts.append("quick MAUVE")
    parts += _given(_version(scoring.version), *scoring.own_parts)
    if scoring.packed:
        parts.append("packed")
    return digest(*parts)


def score_shard_key(shard: "ScoreShard") -> str:
    return digest(shard.scoring.key, sorted(shard.shards))


def study_key(record: "Spec") -> str:
    """It covers a study's cells, with their names and their grouping, and not what is built from them."""
    beside_the_cells = {"settings", "tables", "figures", "skipped", "not_run"}
    return digest(record.model_dump_json(exclude=beside_the_cells, exclude_defaults=True))


def in_part(document: object, part: str) -> bool:
    """A fifth of a corpus is set aside for tuning. No seed or sample count has a say in which."""
    return not part or (int(digest("part", document), 16) % 5 == 0) == (part == "tuning")


def item_rank(number: int) -> str:
    """A task takes the items of its file that rank first, so that more samples include fewer."""
    return digest("item", number)


def _given(*parts: Any) -> list[Any]:
    return [part for part in parts if part]


def _version(version: int) -> str | None:
    return f"version {version}" if version > 1 else None


def short(revision: str) -> str:
    """Enough of a commit or a fingerprint to tell it apart in a name."""
    return revision[:12]


def slug(text: str) -> str:
    """`text` made safe for any file system, shell and wildcard. Not unique: a hash goes with it."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-.")[:60] or "unnamed"
