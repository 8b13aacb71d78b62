"""A generation task of lm-eval in a study. lm-eval makes its prompts, filters its answers and scores them."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, nullcontext
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from care_eval.errors import UserError
from care_eval.plugins.lm_eval_tasks import harness_file
from care_eval.plugins.loading import PluginFile
from care_eval.plugins.watch import noting_reads
from care_eval.protocols.answers.expressions import mend_parser_if_used
from care_eval.protocols.answers.items import Doc, Question, own_fields, select_items, whole_item
from care_eval.protocols.answers.prompts import SHOT_SEED, Items, encode_questions
from care_eval.records import read_records
from care_eval.store.hub import waiting_for_hub
from care_eval.study.fingerprints import require_unchanged
from care_eval.study.keys import digest
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import PluginCode, PromptSet
from care_eval.tasks.prompts import Prompts

Rows = list[Doc] | None
_JACKKNIFE_GROUPS = 100
_IN_PERCENT = ("bleu", "chrf")


def ask(prompts: PromptSet, store: StorePaths) -> Prompts:
    corpus = prompts.corpus
    assert corpus.plugin is not None
    items, shots = _rows(corpus.data, corpus.fingerprint), _rows(corpus.shots, corpus.shots_fingerprint)
    with _blame(corpus.plugin, "to load its data, which you can also give with --data"):
        task = _task(corpus.plugin, items, shots)
        tested = task.eval_docs
    picked = select_items(tested, prompts.samples, corpus.data or corpus.task, prompts.part)
    docs = {n: json.loads(json.dumps(doc, default=str)) for n, doc in picked.items()}
    stops = task.config.generation_kwargs.get("until", [])
    added: Doc = {"_until": [stops] if isinstance(stops, str) else stops}
    if task.config.num_fewshot and task.config.fewshot_split == task.config.test_split is not None:
        added["_has_items_as_shots"] = True
    # A faulty scorer must show before anything is generated. What it reads does not count for the prompts.
    with noting_reads(None):
        _marks(corpus.plugin, [docs[min(docs)]], ["1"])

    def asked(chat: bool) -> dict[int, tuple[Doc, Question]]:
        task.set_fewshot_seed(SHOT_SEED)
        assert corpus.plugin is not None
        with _blame(corpus.plugin, "to make a prompt"):
            # Each item draws its worked examples in turn, whichever of them are used.
            questions = [_question(task, doc, chat) for doc in islice(tested, max(docs) + 1)]
        return {number: (doc | added, questions[number]) for number, doc in docs.items()}

    return encode_questions(prompts, store, Items(asked, corpus.fingerprint or digest(len(tested), tested[0])))


def mark(docs: Sequence[Doc], answers: Sequence[str], shard: ScoreShard) -> dict[str, list[float]]:
    assert shard.scoring.scorer is not None
    marks = _marks(shard.scoring.scorer, docs, answers)
    if not np.isfinite(marks["score"]).all():
        raise UserError(f"{shard.prompts.corpus.task} gives these answers a score that is no finite number.")
    return marks


def _marks(code: PluginCode, docs: Sequence[Doc], answers: Sequence[str]) -> dict[str, list[float]]:
    """`score` is the first metric of which more is better, under the first filter. All have a column of their own."""
    from lm_eval.api.instance import Instance

    marks, main = {}, None
    with _blame(code, "to score the answers"):
        task = _task(code, [own_fields(docs[0])], scoring_only=True)
        mend_parser_if_used()
        task._instances = requests = [
            Instance("generate_until", own_fields(doc), (), 0, resps=[answer])
            for doc, answer in zip(docs, answers, strict=True)
        ]
        task.apply_filters()
        for way in requests[0].filtered_resps:
            results = [task.process_results(each.doc, [each.filtered_resps[way]]) for each in requests]
            for metric in (metric for metric in task.aggregation() if metric in results[0]):
                values = _by_item([result[metric] for result in results], task.aggregation()[metric])
                is_score = task.higher_is_better().get(metric) is not False
                column = f"{'score' if is_score else 'loss'}_{metric}"
                if way != "none":
                    column += f"_{way}"
                marks[re.sub(r"\W+", "_", column.lower())] = values
                if is_score and main is None:
                    main = [value / 100 for value in values] if metric in _IN_PERCENT else values
    if main is None:
        raise UserError(f"{code.name} gives no score of which more is better. Add a metric to its metric_list.")
    return {"score": main, **marks}


def _by_item(values: list[Any], aggregate: Callable[[list[Any]], float]) -> list[float]:
    """Numbers whose mean is the aggregate. For one such as BLEU, their spread gives its error by the jackknife."""
    if aggregate.__name__ in ("mean", "nanmean") and all(isinstance(value, Real | np.bool_) for value in values):
        return list(map(float, values))
    whole, groups = float(aggregate(values)), min(len(values), _JACKKNIFE_GROUPS)
    if groups == 1:
        return [whole]
    without = np.array([aggregate([v for n, v in enumerate(values) if n % groups != out]) for out in range(groups)])
    shifts = -(groups - 1) * math.sqrt(len(values) / groups) * without[np.arange(len(values)) % groups]
    return list(whole + shifts - shifts.mean())


def _question(task: Any, doc: Doc, chat: bool) -> Question:
    options = {"apply_chat_template": chat, "fewshot_as_multiturn": chat, "gen_prefix": task.doc_to_prefix(doc)}
    made = task.fewshot_context(doc, task.config.num_fewshot or 0, chat_template=lambda turns, **_: turns, **options)
    if not chat:
        return Question(made)
    system, asked, answered = ([m["content"] for m in made if m["role"] == r] for r in ("system", "user", "assistant"))
    opening = answered.pop() if len(answered) == len(asked) else ""
    return Question(asked[-1], opening, tuple(zip(asked[:-1], answered, strict=True)), "".join(system))


def _rows(file: str | None, fingerprint: str | None) -> Rows:
    if file is None or fingerprint is None:
        return None
    require_unchanged(Path(file), fingerprint)
    if rows := [whole_item(record) for record in read_records(Path(file), [])]:
        return rows
    raise UserError(f"{file} has no rows. Give the task's items.")


def _task(code: PluginCode, items: Rows, shots: Rows = None, scoring_only: bool = False) -> Any:
    """`items` and `shots` take the place of its data set's splits."""
    from datasets import Dataset
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.tasks._yaml_loader import load_yaml

    file = harness_file(code)
    config = {key: value for key, value in load_yaml(file).items() if key not in ("tag", "group", "task_list")}
    if scoring_only:
        config |= {"process_docs": None, "fewshot_config": None, "num_fewshot": 0}
    examples: Mapping[str, Any] = config.get("fewshot_config") or {}
    if items:
        config |= {"test_split": "test", "validation_split": None, "training_split": None, "fewshot_split": None}
    splits = [config.get(f"{kind}_split") for kind in ("fewshot", "training", "validation")]
    has_own = examples.get("samples") or any(splits) or (examples.get("split") and not items)
    if shots or not has_own:
        # lm-eval keeps an item out of its own examples only if they are said to be from the test split.
        config["fewshot_split"] = split = "shots" if shots else config.get("test_split")
        config["fewshot_config"] = {**examples, "split": split, "samples": None}

    def download(task: Any, *given: Any, **options: Any) -> None:
        if items:
            task.dataset = {"test": Dataset.from_list(items)}
        else:
            with waiting_for_hub():
                kind.download(task, *given, **options)
        if shots:
            tested = {digest(row) for row in task.dataset[config.get("test_split") or config["validation_split"]]}
            others = [row for row in shots if digest(row) not in tested]
            if len(others) < max(1, config.get("num_fewshot") or 0):
                raise UserError("--shots has too few rows that are not among the items. Give others.")
            task.dataset["shots"] = Dataset.from_list(others)

    kind = config.get("class", ConfigurableTask)
    with chdir(file.parent):
        return type(kind.__name__, (kind,), {"download": download})(config=config)


@contextmanager
def _blame(code: PluginCode, what: str) -> Iterator[None]:
    """Turns any fault in a task's own code into a message that names the task."""
    try:
        # lm-eval's own tasks have no file of the user's.
        with PluginFile(code).running() if code.source else nullcontext():
            yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{code.name} failed {what}. {type(error).__name__}: {' '.join(str(error).split())[:400]}"
        ) from error
