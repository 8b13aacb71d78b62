import json
import re

import numpy as np
import pandas as pd
import pytest
import sacrebleu
from support.downstream import SUMS, save_long_model, saved
from support.own import CAPITALS, marks_of, own_study, unloaded, written
from support.samples import checked_samples

from care_eval.errors import UserError
from care_eval.plugins.watch import noting_reads
from care_eval.protocols.answers import harness_tasks

TASK = """
task: towns
dataset_path: json
dataset_kwargs: {data_files: {test: towns.jsonl}}
test_split: test
description: "Name it.\\n"
doc_to_text: "{{question}}"
doc_to_target: "{{answer}}"
num_fewshot: 2
output_type: generate_until
generation_kwargs: {until: ["."]}
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true, ignore_case: true}
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_long_model(tmp_path_factory.mktemp("long"))


def towns(folder, model="roberta-base", text=TASK, rows=CAPITALS, **grid):
    saved(folder / "towns.jsonl", rows)
    plugins = [written(folder / "towns.yaml", text)]
    return own_study(folder, "lm_eval:towns", None, model, top={"plugins": plugins}, **grid)


def stored_prompts(study):
    return pd.read_parquet(study.prepare().store.prompts(study.plan.work[0].prompts.stem))


def test_prompts_and_scores_are_those_of_lm_evals_own_run(tmp_path, model, monkeypatch):
    from lm_eval import simple_evaluate
    from lm_eval.api.model import LM
    from lm_eval.tasks import TaskManager

    answers, asked = ["lima. Or not", "Paris", "Bamako", ""], []

    class Scripted(LM):
        loglikelihood = loglikelihood_rolling = None

        def generate_until(self, requests):
            asked.extend(request.args[0] for request in requests)
            return [answer.partition(".")[0] for answer in answers]

    study = towns(tmp_path, model, TASK + "fewshot_split: test\n")
    monkeypatch.chdir(tmp_path)
    manager = TaskManager(include_path=str(tmp_path), include_defaults=False)
    theirs = simple_evaluate(Scripted(), tasks=["towns"], task_manager=manager, bootstrap_iters=0)["results"]["towns"]
    prompts = stored_prompts(study)
    asked = [text.replace("\n", "<unk>") for text in asked]
    assert list(prompts["prefix"]) == asked
    ours = marks_of(study, answers, list(map(json.loads, prompts["reference"])))
    assert ours["score"] == ours["score_exact_match"] == theirs["exact_match,none"] == 0.5
    # Without fewshot_split, lm-eval itself would show an item among its own examples.
    assert set(stored_prompts(towns(tmp_path, model, samples=2))["prefix"]) < set(asked)


def test_an_installed_task_runs_on_local_items_within_a_budget_and_never_shows_an_item_its_answer(tmp_path, model):
    study = own_study(tmp_path, "lm_eval:gsm8k", SUMS, model, steps=None, nfe=[2], samples=9).score()
    (cell,) = study.cells().to_dict("records")
    assert cell["nfe"] == 2 and len(cell["item_scores"]) == 9 and "score_exact_match_flexible_extract" in cell
    assert "drawn from the data file" in cell["notes"]
    assert checked_samples(study)["right_answer"].tolist() == [row["answer"] for row in SUMS]
    for row, prompt in zip(SUMS, study.samples()["prefix"], strict=True):
        assert prompt.count(row["question"]) == 1 and prompt.count("Question:") == 6


def test_a_chat_model_gets_the_worked_examples_as_turns(tmp_path):
    code = towns(tmp_path, text=TASK + "gen_prefix: It is\n").plan.score_shards[0].scoring.scorer
    task = harness_tasks._task(code, None)
    question = harness_tasks._question(task, task.eval_docs[0], chat=True)
    assert (question.system, question.text, question.opening) == ("Name it.\n", "Capital of Peru?", "It is")
    assert len(question.turns) == 2 and all(answer.startswith("It is ") for _, answer in question.turns)


def test_a_corpus_metric_keeps_its_value_and_gets_the_error_of_a_bootstrap(tmp_path):
    random = np.random.default_rng(0)
    golds = [" ".join(random.choice(list("abcdefgh"), 9)) for _ in range(60)]
    answers = [gold[: random.integers(5, 18)] + " x y" for gold in golds]
    study = towns(tmp_path, text=TASK.partition("  - {metric")[0] + "  - {metric: bleu}\n")
    marks = marks_of(study, answers, [{"question": "?", "answer": gold, "_until": []} for gold in golds])

    def bleu(rows):
        return sacrebleu.corpus_bleu([answers[row] for row in rows], [[golds[row] for row in rows]]).score / 100

    assert marks["score"] == pytest.approx(bleu(range(60))) == marks["score_bleu"] / 100
    again = [bleu(random.integers(0, 60, 60)) for _ in range(150)]
    assert pd.Series(marks["item_scores"]).sem() == pytest.approx(np.std(again), rel=0.2)


def test_an_edit_of_its_file_or_its_data_makes_other_cells(tmp_path):
    studies = [{}, {"text": TASK.replace("Name it", "Say it")}, {"rows": CAPITALS[::-1]}]
    assert len({towns(tmp_path, **options).plan.work[0].key for options in studies}) == 3


def test_an_edit_in_its_data_folder_makes_other_cells(tmp_path):
    (tmp_path / "d").mkdir()
    text, keys = TASK.replace("{data_files: {test: towns.jsonl}}", "{data_dir: d}"), set()
    for rows in (CAPITALS, CAPITALS[1:]):
        saved(tmp_path / "d/test.jsonl", rows)
        keys.add(towns(tmp_path, text=text).plan.work[0].key)
    assert len(keys) == 2


def test_its_functions_get_the_modules_beside_them_and_what_they_read_counts(tmp_path, model, monkeypatch):
    (tmp_path / "lab").mkdir()
    written(tmp_path / "lab/wording.py", "def opening(): return 'rival'")
    monkeypatch.syspath_prepend(tmp_path / "lab")
    written(tmp_path / "wording.py", "def opening(): return open(__file__.replace('.py', '.txt')).read()")
    written(tmp_path / "utils.py", "def ask(doc):\n import wording\n return wording.opening()")
    text = re.sub("doc_to_text: .*", "doc_to_text: !function utils.ask", TASK)
    for opening in ("first", "second"):
        written(tmp_path / "wording.txt", opening)
        study = towns(tmp_path, model, text)
        with noting_reads(study.store):
            assert stored_prompts(study)["prefix"].str.endswith(opening).all()


def test_a_faulty_metric_shows_before_generation_and_mending_it_keeps_the_samples(tmp_path, model):
    faulty = towns(tmp_path, model, TASK.replace("higher_is_better: true", "higher_is_better: false"))
    with pytest.raises(UserError, match="no score of which more is better"):
        faulty.prepare()
    mended = towns(tmp_path, model).plan
    assert mended.work[0].key == faulty.plan.work[0].key
    assert mended.score_shards[0].stem != faulty.plan.score_shards[0].stem


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("hellaswag", "scored by multiple_choice"),
        ("humaneval", "outside any sandbox"),
        ("minerva_math", "no single task"),
        ("gsm8kk", "Did you mean 'gsm8k'"),
    ],
)
def test_a_task_that_cannot_be_run_is_refused_when_planned(tmp_path, name, said):
    with pytest.raises(UserError, match=said):
        unloaded(tmp_path, f"lm_eval:{name}", SUMS)
