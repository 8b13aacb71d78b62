"""From a corpus to one seed's prefixes and their human continuations."""

from care_eval.models.loading.downloads import resolved_revision
from care_eval.study.layout import StorePaths
from care_eval.study.specs import PromptSet
from care_eval.tasks.corpora import open_corpus
from care_eval.tasks.prompts import Prompts
from care_eval.tasks.selection import select_documents


def cut_prefixes(prompts: PromptSet, store: StorePaths) -> Prompts:
    lengths = (prompts.prefix_tokens, prompts.generate_tokens)
    corpus = open_corpus(prompts.corpus, store)
    origin = prompts.corpus.data or prompts.corpus.task
    documents = corpus.documents(sum(lengths))
    wanted = prompts.seed, prompts.samples, sum(lengths)
    picked = select_documents(documents, *wanted, origin, corpus.notes.append, prompts.part)

    # Imported late, so that a mistake in the corpus is reported sooner.
    from care_eval.models.generators import open_model

    checkpoint = open_model(prompts.model, store)
    checkpoint.require_room(*lengths)
    own, others = ([checkpoint.codec.prompt(document, *lengths) for document in side] for side in picked)
    revisions = {"model": resolved_revision(prompts.model, store), "corpus": corpus.revision}
    return Prompts(own, others, revisions, checkpoint.codec.vocabulary, corpus.notes)
