"""Names that say what was really used, so that a look-alike is never ranked as the original."""

from pathlib import Path

from care_eval.protocols.parallelbench.names import GENERATED, PARTS
from care_eval.study.registry import builtin_models
from care_eval.study.specs import Corpus, ModelSpec

_SHORT = 12


def model_name(model: ModelSpec, revision: str) -> str:
    """A registry's name is kept only for the registry's own weights and settings."""
    entry = builtin_models().get(model.name)
    if entry is not None and entry.revision in (None, revision):
        original = ModelSpec(name=model.name, **entry.model_dump(exclude_defaults=True))
        if model.key in (original.key, original.as_autoregressive().key):
            return model.name
    if model.source is None:
        return f"{model.family}@{model.key[:_SHORT]}"
    adapter = f"+{model.adapter_fingerprint[:_SHORT]}" if model.adapter_fingerprint else ""
    return f"{model.source if model.on_hub else model.name}@{revision[:_SHORT]}{adapter}"


def checkpoint_name(model: ModelSpec, revision: str) -> str:
    return f"{model.source if model.on_hub else model.name}@{revision}"


def corpus_name(corpus: Corpus, revision: str) -> str:
    if corpus.data is not None and not is_generated_data(corpus):
        return f"{Path(corpus.data).name}@{str(corpus.fingerprint)[:_SHORT]}{corpus.own_examples}"
    label = corpus.label if corpus.task in PARTS else corpus.info.source + corpus.own_examples
    return label if corpus.info.revision in (None, revision) else f"{label}@{revision[:_SHORT]}"


def is_generated_data(corpus: Corpus) -> bool:
    return corpus.data == GENERATED and corpus.task in PARTS
