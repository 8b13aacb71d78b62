"""Studies of a user's own tasks, and a model that says what it is told to."""

import json
from textwrap import dedent

import pyarrow as pa

from care_eval.metrics.scorers import Scorers
from care_eval.protocols.answers.marks import answer_scorer
from care_eval.protocols.answers.prompts import read_items
from care_eval.tasks.prompts import Prompt, Prompts
from support.downstream import saved
from support.studies import Study

CAPITALS = [
    {"question": f"Capital of {land}?", "answer": city}
    for land, city in zip(("Peru", "Chad", "Mali", "Laos"), ("Lima", "N'Djamena", "Bamako", "Vientiane"), strict=True)
]


def written(path, text):
    path.write_text(dedent(text))
    return str(path)


def own_study(folder, task, rows, model="gpt2", top=None, study=None, **grid):
    data = {"data": rows if isinstance(rows, str) else saved(folder / "items.jsonl", rows)} if rows is not None else {}
    own = {"models": [str(model)], "tasks": [task], "steps": [2], "seeds": [42], "strategies": ["none"]}
    return Study(folder / "out", top, study, **(own | {"unmask_temp": [0]} | data | grid))


def unloaded(folder, task, rows, **options):
    """Planned for a model that is never fetched."""
    return own_study(folder, task, rows, "roberta-base", **options)


def questions_of(study, chat=False):
    asked = read_items(study.plan.score_shards[0].prompts, study.store).asked(chat)
    return [question for _, question in asked.values()]


def marks_of(study, answers, docs=None):
    """The columns of a cell that gave these answers."""
    job = study.plan.score_shards[0]
    docs = docs or [doc for doc, _ in read_items(job.prompts, study.store).asked(False).values()]
    prompts = Prompts([Prompt(number, "", [], json.dumps(doc), []) for number, doc in enumerate(docs)], [], {})
    scorers = Scorers(job.scoring.evaluator, job.scoring.featurizer, None)
    samples = pa.table({"text": answers, "text_tokens": [1] * len(answers)})
    return answer_scorer(job, prompts, study.store, scorers)(study.plan.work[0], samples, None)[0]
