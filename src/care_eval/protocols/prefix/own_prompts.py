"""A user's whole prompts, with human continuations where the file has them."""

from care_eval.protocols.answers.questions import filled_text, select_items
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import PromptSet
from care_eval.tasks.corpora import OpenCorpus, open_corpus
from care_eval.tasks.prompts import Prompt, Prompts, spaced


def check_prompts(shard: ScoreShard, store: StorePaths) -> None:
    _rows(shard.prompts, open_corpus(shard.prompts.corpus, store))


def whole_prompts(prompts: PromptSet, store: StorePaths) -> Prompts:
    from care_eval.models.generators import open_model
    from care_eval.models.loading.downloads import resolved_revision
    from care_eval.models.packing import require_known_packing

    require_known_packing(prompts.model, store)
    corpus = open_corpus(prompts.corpus, store)
    rows, model, made = _rows(prompts, corpus), open_model(prompts.model, store), []
    for number, (text, reference) in rows.items():
        # Cut, since MAUVE tells texts apart by their length alone.
        ids, reference_ids = model.codec.encode(text), model.codec.encode(reference)[: prompts.generate_tokens]
        excess = f"{prompts.corpus.data}: prompt {number + 1} has {len(ids)} tokens. Shorten it, or generate fewer"
        model.require_room(len(ids), prompts.generate_tokens, excess)
        # SentencePiece and WordPiece drop the space that begins a text.
        prefix = model.codec.decode(ids)
        made.append(Prompt(number, prefix, ids, spaced(prefix, model.codec.decode(reference_ids)), reference_ids))
    revisions = {"model": resolved_revision(prompts.model, store), "corpus": corpus.revision}
    return Prompts(made, [], revisions, model.codec.vocabulary, corpus.notes)


def _rows(prompts: PromptSet, corpus: OpenCorpus) -> dict[int, tuple[str, str]]:
    rows = {}
    for number, record in select_items(
        corpus.records(), prompts.samples, str(prompts.corpus.data), prompts.part
    ).items():
        text, reference = filled_text(record, "text"), record.text("reference") if "reference" in record.fields else ""
        rows[number] = text, spaced(text, reference)
    return rows
