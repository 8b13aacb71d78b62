"""What a study's tables call its models, data and templates.

Things of one name, such as two runs' `final`, get a digest after it, so that tables never pool them. No folder tells
them apart, since any folder may be named after its owner.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from care_eval.planning.registry import builtin_models
from care_eval.study.declarations.task import GENERATED
from care_eval.study.keys import PARTS, short
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import Corpus, ModelSpec
from care_eval.study.templates import DEFAULT, Template

_DIGITS = 8


class _Thing(NamedTuple):
    name: str
    key: str
    #: Of its files, as the tables' revisions show it. Empty for what keeps its name: a hub's, or a built-in.
    fingerprint: str
    place: str = ""


class Labels:
    def __init__(self, jobs: Sequence[ScoreShard]) -> None:
        self._prompts = {job.prompts.setup_key: job.prompts for job in jobs}
        prompts = self._prompts.values()
        evaluators = {_model(job.scoring.evaluator) for job in jobs}
        self._featurizers = {_model(job.scoring.featurizer) for job in jobs}
        # The evaluator keeps its name, by which its perplexities are matched with those of imported texts.
        models = [*(_model(each.model) for each in prompts), *self._featurizers, *evaluators]
        kept = {each.key for each in evaluators}
        self._tags = {thing: tag for thing, tag in _tags(models).items() if thing.key not in kept}
        for task in dict.fromkeys(each.corpus.task for each in prompts):
            self._tags |= _tags(_corpus(each.corpus) for each in prompts if each.corpus.task == task)
        self._tags |= _tags([_Thing(DEFAULT, "", ""), *(_template(each.template) for each in prompts if each.template)])

    @property
    def recorded(self) -> dict[str, Any]:
        """The fields of a study's record."""
        labels, corpora, templates = {}, {}, {}
        for setup, prompts in self._prompts.items():
            if (model := _model(prompts.model)) in self._tags:
                labels[setup] = self._label(model)
            corpora[setup] = self._label(_corpus(prompts.corpus)) + PARTS[prompts.part]
            if prompts.template:
                templates[setup] = self._label(_template(prompts.template))
        featurizers = {each.name: self._label(each) for each in self._featurizers if each in self._tags}
        return {"labels": labels, "corpora": corpora, "templates": templates, "featurizers": featurizers}

    @property
    def legend(self) -> list[str]:
        """It has paths, so it is printed and never stored."""
        return sorted({f"{self._label(thing)} in the tables is {thing.place}" for thing in self._tags})

    def _label(self, thing: _Thing) -> str:
        return f"{thing.name}@{self._tags[thing]}" if thing in self._tags else thing.name


def _tags(things: Iterable[_Thing]) -> dict[_Thing, str]:
    """Only things that share a name get one. Where two have the same files, their settings tell them apart."""
    every = list(things)
    distinct = {thing.key: thing for thing in every}.values()
    names = Counter(thing.name for thing in distinct)
    files = Counter((thing.name, thing.fingerprint[:_DIGITS]) for thing in distinct)
    return {
        thing: (thing.key if files[thing.name, thing.fingerprint[:_DIGITS]] > 1 else thing.fingerprint)[:_DIGITS]
        for thing in every
        if names[thing.name] > 1 and thing.fingerprint
    }


def _model(model: ModelSpec) -> _Thing:
    # A checkpoint that also writes from left to right, or scores, is still one model.
    key = model.as_autoregressive().key if model.family == "auto" else model.key
    fingerprint = model.adapter_fingerprint or model.fingerprint or ""
    return _Thing(model.name, key, fingerprint, str(model.adapter or model.source))


def _corpus(corpus: Corpus) -> _Thing:
    return _Thing(corpus.label, corpus.key, corpus.fingerprint or "", str(corpus.data))


def _template(template: Template) -> _Thing:
    return _Thing(template.name, template.key, template.key, f"the template {template.messages[-1].content!r:.60}")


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
