"""Names that say what was really used, so that a look-alike is never ranked as the original."""

from pathlib import Path

from care_eval.planning.registry import builtin_models
from care_eval.study.declarations.task import GENERATED
from care_eval.study.keys import short
from care_eval.study.specs import Corpus, ModelSpec


def model_name(model: ModelSpec, revision: str) -> str:
    """A registry's name is kept only for the registry's own weights and settings."""
    entry = builtin_models().get(model.name)
    if entry is not None and entry.revision in (None, revision):
        original = ModelSpec(name=model.name, **entry.model_dump(exclude_defaults=True))
        if model.key in (original.key, original.as_autoregressive().key):
            return model.name
    if model.source is None:
        return f"{model.family}@{short(model.key)}"
    adapter = f"+{short(model.adapter_fingerprint)}" if model.adapter_fingerprint else ""
    return checkpoint_name(model, short(revision)) + adapter


def scorer_name(model: ModelSpec) -> str:
    """In a study's own tables. A folder must not pass for a public model of its name, nor for one pinned by `@`."""
    lookalike = model.name in builtin_models() or "@" in model.name
    return checkpoint_name(model, short(model.fingerprint)) if model.fingerprint and lookalike else model.name


def checkpoint_name(model: ModelSpec, revision: str) -> str:
    return f"{model.source if model.on_hub else model.name}@{revision}"


def corpus_name(corpus: Corpus, revision: str) -> str:
    if corpus.data is not None and not is_generated_data(corpus):
        return f"{Path(corpus.data).name}@{short(str(corpus.fingerprint))}{corpus.own_examples}"
    return corpus.label if corpus.info.revision in (None, revision) else f"{corpus.label}@{short(revision)}"


def is_generated_data(corpus: Corpus) -> bool:
    return corpus.data == GENERATED and corpus.info.has_editions
