"""From a corpus to one seed's prefixes and their human continuations."""

from care_eval.models.loading.downloads import resolved_revision
from care_eval.models.packing import require_known_packing
from care_eval.protocols.prefix.packed import packed_prompts
from care_eval.study.layout import StorePaths
from care_eval.study.specs import PromptSet
from care_eval.tasks.corpora import open_corpus
from care_eval.tasks.prompts import Prompts
from care_eval.tasks.selection import TooFewDocuments, select_documents


def cut_prefixes(prompts: PromptSet, store: StorePaths) -> Prompts:
    require_known_packing(prompts.model, store)
    lengths = (prompts.prefix_tokens, prompts.generate_tokens)
    corpus = open_corpus(prompts.corpus, store)
    origin = prompts.corpus.data or prompts.corpus.task
    documents = corpus.documents(sum(lengths))
    wanted = prompts.seed, prompts.samples, sum(lengths)
    try:
        picked, shortage = select_documents(documents, *wanted, origin, corpus.notes.append, prompts.part), None
    except TooFewDocuments as error:
        if not prompts.model.is_packed:
            raise
        shortage = error

    # Imported late, so that a mistake in the corpus is reported sooner.
    from care_eval.models.generators import open_model

    checkpoint = open_model(prompts.model, store)
    checkpoint.require_room(*lengths)
    if shortage is None:
        own, others = ([checkpoint.codec.prompt(document, *lengths) for document in side] for side in picked)
    else:
        # A packed text runs on into the next document, so short ones will do.
        made = packed_prompts(prompts, open_corpus(prompts.corpus, store), checkpoint.codec)
        if len(made) < prompts.samples:
            raise shortage
        own, others = made[: prompts.samples], made[prompts.samples :]
    revisions = {"model": resolved_revision(prompts.model, store), "corpus": corpus.revision}
    return Prompts(own, others, revisions, checkpoint.codec.vocabulary, corpus.notes)
