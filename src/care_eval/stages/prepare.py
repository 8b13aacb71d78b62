"""Downloading models and making prompts. This runs on the submitting host, because compute nodes are often offline."""

from pathlib import Path

from care_eval.models.chain import Chain
from care_eval.models.downloads import download_model, resolved_revision
from care_eval.planning.checkpoints import require_autoregressive
from care_eval.records import print_note
from care_eval.store.files import read_if_whole, read_table
from care_eval.store.hub import Pin
from care_eval.store.locks import locked
from care_eval.store.manifests import write_manifest
from care_eval.study.bounds import MAX_SAMPLES
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.specs import ModelSpec, PromptSet
from care_eval.tasks.corpora import PASSAGE_WORDS, open_corpus
from care_eval.tasks.prompts import Prompts


def fetch_model(layout: Layout, model: ModelSpec, role: str, manifest: Path) -> None:
    """Download a model, and record its commit in the store."""
    folder = download_model(model, layout.store)
    if role == "evaluator":
        require_autoregressive(folder, model.name)
    details = {"model": model.model_dump(mode="json"), "revision": resolved_revision(model, layout.store)}
    pins = [Pin(layout.store, str(model.source), model.revision).path] if model.on_hub else []
    write_manifest(manifest, layout.store, pins, details)


def prepare_prompts(layout: Layout, prompts: PromptSet, manifest: Path) -> None:
    """Store the prompts that all cells of one model, task and seed share."""
    store = layout.store
    files = [store.prompts(prompts.stem)]
    is_markov = prompts.model.is_chain
    if is_markov:
        files.append(store.chain(prompts.corpus))
        _fit_chain(prompts, store)
    with locked(store.lock(prompts.key), prompts.stem):
        if read_if_whole(files[0]) is None:
            make = _drawn_from_chain if is_markov else prompts.corpus.info.prompts
            make(prompts, store).save(files[0], prompts.model_dump(mode="json"))
    notes = read_table(files[0])[1].get("notes", [])
    for note in notes:
        print_note(note)
    write_manifest(manifest, store, files, {"notes": notes})


def _fit_chain(prompts: PromptSet, store: StorePaths) -> None:
    path = store.chain(prompts.corpus)
    with locked(store.lock(path.stem), "the markov chain"):
        if read_if_whole(path) is None:
            corpus = open_corpus(prompts.corpus, store)
            revisions = {"model": resolved_revision(prompts.model, store), "corpus": corpus.revision}
            provenance = {"settings": prompts.corpus.model_dump(mode="json"), "revisions": revisions}
            chain = Chain.fit(lambda: corpus.documents(PASSAGE_WORDS))
            chain.save(path, provenance | {"notes": sorted(set(corpus.notes))})


def _drawn_from_chain(prompts: PromptSet, store: StorePaths) -> Prompts:
    path = store.chain(prompts.corpus)
    chain, lengths = Chain.load(path), (prompts.prefix_tokens, prompts.generate_tokens)
    # Tuning's documents come after all that a test could draw.
    first = 2 * MAX_SAMPLES if prompts.part == "tuning" else 0
    drawn = [chain.draw_prompt(prompts.seed, first + number, *lengths) for number in range(2 * prompts.samples)]
    own, others, provenance = drawn[: prompts.samples], drawn[prompts.samples :], read_table(path)[1]
    return Prompts(own, others, provenance["revisions"], notes=provenance.get("notes", ()))
