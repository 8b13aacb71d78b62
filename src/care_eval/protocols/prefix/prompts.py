"""The prompts of prefix tasks with their human continuations: cut from a corpus, or a user's whole ones."""

from care_eval.models.downloads import require_known_packing, resolved_revision
from care_eval.protocols.answers.items import filled_text, select_items
from care_eval.protocols.prefix.packed import packed_prompts
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import PromptSet
from care_eval.tasks.corpora import OpenCorpus, open_corpus
from care_eval.tasks.prompts import Prompt, Prompts, spaced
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


def check_prompts(shard: ScoreShard, store: StorePaths) -> None:
    _rows(shard.prompts, open_corpus(shard.prompts.corpus, store))


def whole_prompts(prompts: PromptSet, store: StorePaths) -> Prompts:
    from care_eval.models.generators import open_model

    require_known_packing(prompts.model, store)
    corpus = open_corpus(prompts.corpus, store)
    rows, model, made = _rows(prompts, corpus), open_model(prompts.model, store), []
    for number, (text, reference) in rows.items():
        # The reference is cut, since MAUVE tells texts apart by their length alone.
        ids, reference_ids = model.codec.encode(text), model.codec.encode(reference)[: prompts.generate_tokens]
        excess = f"{prompts.corpus.data}: prompt {number + 1} has {len(ids)} tokens. Shorten it, or generate fewer"
        model.require_room(len(ids), prompts.generate_tokens, excess)
        # SentencePiece and WordPiece drop the space that begins a text.
        prefix = model.codec.decode(ids)
        made.append(Prompt(number, prefix, ids, spaced(prefix, model.codec.decode(reference_ids)), reference_ids))
    revisions = {"model": resolved_revision(prompts.model, store), "corpus": corpus.revision}
    return Prompts(made, [], revisions, model.codec.vocabulary, corpus.notes)


def _rows(prompts: PromptSet, corpus: OpenCorpus) -> dict[int, tuple[str, str]]:
    """Each row's text and its reference, which is empty where the file has none."""
    records, rows = select_items(corpus.records(), prompts.samples, str(prompts.corpus.data), prompts.part), {}
    for number, record in records.items():
        text, reference = filled_text(record, "text"), record.text("reference") if "reference" in record.fields else ""
        rows[number] = text, spaced(text, reference)
    return rows
