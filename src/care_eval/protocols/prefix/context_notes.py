"""What a reader must know when a canvas is longer than a scorer can see."""

from types import SimpleNamespace

from care_eval.errors import UserError
from care_eval.metrics.readings import MAX_FEATURE_TOKENS
from care_eval.models.loading.configs import context_length, read_config
from care_eval.models.loading.downloads import model_folder
from care_eval.notes import note
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import ModelSpec


def context_notes(shard: ScoreShard, store: StorePaths) -> list[str]:
    """Told from config.json alone, and in the generator's tokens."""
    prompts, scoring, notes = shard.prompts, shard.scoring, list[str]()
    canvas, context = prompts.prefix_tokens + prompts.generate_tokens, _context(scoring.evaluator, store)
    if context and canvas > context:
        notes.append(note("windowed_ppl", canvas=canvas, evaluator=scoring.evaluator.name, context=context))
    context = _context(scoring.featurizer, store)
    if context and prompts.generate_tokens > (seen := min(context, MAX_FEATURE_TOKENS)):
        notes.append(note("cut_features", seen=seen, tokens=prompts.generate_tokens))
    return notes


def _context(model: ModelSpec, store: StorePaths) -> int | None:
    if model.source is None:
        return None
    try:
        config = read_config(model_folder(model, store))
    except UserError:
        # Stored scores outlive their scorer. If it is needed, loading it will say what is wrong.
        return None
    defaults = {"max_position_embeddings": config.get("n_positions"), "model_type": None, "pad_token_id": 1}
    return context_length(SimpleNamespace(**defaults | config))
