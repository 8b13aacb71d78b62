"""A task: its data, its prompts, its scorer and its defaults. Each protocol has a subclass that fills in its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from care_eval.deferred import Function

if TYPE_CHECKING:
    from care_eval.planning.registry import Registry
    from care_eval.study.config import Study
    from care_eval.study.shards import Shard
    from care_eval.study.specs import Corpus

#: Runs programs, and gives "passed" or the reason why not for each.
Executor = Callable[[Sequence[str]], list[str]]
#: Stands for items of our own making, both as a grid's `data` and as an edition.
GENERATED = "generated"


class ScorerCorrection(NamedTuple):
    #: What was wrong with the scorer before it, to follow "an earlier scorer, which".
    fault: str
    #: The columns whose earlier values can no longer be worked out, and so not verified.
    columns: tuple[str, ...] = ()


THINKING = ScorerCorrection("took a think block for a part of the answer")


@dataclass(frozen=True, kw_only=True)
class Task:
    """Its fields are in four groups: its names, its data, its prompts and its scores."""

    name: str
    summary: str
    #: Further names, each of which stands for all tasks that have it.
    bundles: tuple[str, ...] = ()

    #: Its dataset on the hub, or else what tables call its data.
    source: str
    #: None where no commit is known: the store then pins the one that its first download finds.
    revision: str | None = None
    #: The hub files to read. Without any, the data is `installed` or the user's.
    files: str = ""
    #: (min_words) -> documents, for data that comes with a package.
    installed: Function | None = None
    #: Whether it gets its own data where a grid has none, though it has no `files` and nothing `installed`.
    fetches_data: bool = False
    #: How the names of its items' files begin.
    split: str = "test"
    #: A field of its rows, by which a file's header is recognized.
    header: str = "text"
    #: If set, only so many rows at the end of the hub's files are used.
    last_rows: int | None = None
    #: Whether rows are single sentences, which must be joined to make a document.
    joins_rows: bool = False
    #: Whether `data` is a folder for several tasks, or `generated`.
    has_editions: bool = False

    #: Whether a prompt is a question, which may take a chat template, and not a text's first `prefix_tokens`.
    asks: bool = True
    #: (prompt set, store) -> Prompts.
    prompts: Function
    #: (score shard, store) raises if its items or template are at fault, before any model is fetched. Imports no torch.
    check: Function | None = None
    #: Whether a row is a prompt as it stands, so that every seed has the same ones and `prefix_tokens` has no say.
    whole_prompts: bool = True
    #: Whether a grid's `template` can word its questions.
    takes_template: bool = False
    #: The built-in template that is its prompt, if any.
    template: str = ""
    #: Whether `prompts` keeps to the `part` of its prompt set, as tuning needs.
    holds_out: bool = False
    #: How many worked examples `--shots` or the training split gives a prompt.
    shots: int = 0
    #: Whether `prompts` takes worked examples from `--shots` by a count of its own.
    draws_shots: bool = False
    #: The temperature of its tokens, unless a grid gives one.
    token_temp: float = 0.0
    #: For estimates of time: how many items it has, and about how long a question is.
    items: int | None = None
    prompt_tokens: int = 0

    #: (shard, prompts, store, scorers) -> a function (cell, samples, execute) -> columns, notes, further files read.
    scorer: Function
    #: (docs, answers, execute) -> a value per item, for `score` and any further columns. A task whose scorer needs
    #: more than the answers' texts has none.
    mark: Function | None = None
    #: Whether `mark` takes the score shard in place of the sandbox, and its marks are stored: they depend on the
    #: clock, or on code that the reader of an archive must not run.
    keeps_marks: bool = False
    #: (doc, answer, score shard) -> the result that the answer votes for, or None. It is blind to which is right.
    #: Without it, the whole answer is the result.
    extract: Function | None = None
    #: (shard, prompts, samples, store) -> columns with a value for each sample, from what is stored.
    by_sample: Function
    #: (doc, answer, score shard) -> for people to read: what `score` took from the answer, and the right answer.
    read_out: Function | None = None
    #: (shard, prompts, replies) -> a hash of each reply's result. Without it, the task's seeds are not pooled.
    results: Function | None = None
    #: Whether a study's `match` says how its answers are marked.
    takes_match: bool = False
    #: Where an answer ends under every template, since a base model goes on to make up the next question.
    stop: tuple[str, ...] = ()
    #: (shard, prompts, store, known, model) stores the likelihoods of each item's endings, while the model is loaded.
    estimate: Function | None = None
    #: (shard, store) -> notes for all of a job's cells.
    caveats: Function | None = None
    #: Add at the end, and never remove: the scorer's version is a place in this list.
    corrections: tuple[ScorerCorrection, ...] = ()
    #: Whether scoring needs the user's consent and the sandbox.
    runs_code: bool = False
    #: The processor time that each program gets, where the sandbox's usual limit is too tight.
    cpu_seconds: int | None = None
    #: (scoring) raises unless a server that the scorer calls answers.
    check_server: Function | None = None

    @property
    def has_shots(self) -> bool:
        return self.shots > 0 or self.draws_shots

    @property
    def stores_marks(self) -> bool:
        """Whether its marks follow from what is stored, and are not worked out anew by each reader."""
        return self.runs_code or self.keeps_marks

    @property
    def has_choices(self) -> bool:
        return self.estimate is not None

    def corpus(self, data: str | None, registry: "Registry") -> dict[str, Any]:
        """The fields of its Corpus, where a grid's `data` is not simply one file."""
        return {}

    def label(self, corpus: "Corpus") -> str:
        """What tables call the corpus."""
        return (Path(corpus.data).name if corpus.data else self.source) + corpus.own_examples

    def obstacle(self, data: str | None) -> str | None:
        """Why a grid with that `data` goes on without this task."""
        return None

    def scoring(self, shards: Sequence["Shard"], study: "Study", registry: "Registry") -> dict[str, Any]:
        """The fields of its Scoring, if it needs a model or a server."""
        return {}

    def leaks(self, prompts: Sequence[Any]) -> int:
        """In how many of the prompts a worked example gives the answer away."""
        return 0
