import json
from collections import Counter
from dataclasses import replace
from itertools import combinations
from random import Random

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.downstream import saved
from support.figures import faults
from support.own import unloaded, written
from support.samples import checked_samples
from support.studies import Study

from care_eval.analysis.several_answers import pass_at_k, pass_at_k_table, vote
from care_eval.protocols.answers.marks import results_of
from care_eval.protocols.answers.prompts import read_items
from care_eval.stages.report.draw import draw_page
from care_eval.stages.report.inputs import StudyTables
from care_eval.stages.report.tabulate import derive_table
from care_eval.study.tasks import TASKS
from care_eval.tasks.prompts import Prompt

DIE = """
import torch
from care_eval import RemaskingSampler

class Die(RemaskingSampler):
    name = "die"
    tokenizer = {tokenizer!r}

    def load(self):
        self.faces = self.tokenizer.convert_tokens_to_ids(["1", "2", "3", "x"])

    def step(self, masked_ids, step_idx, total_steps):
        logits = torch.full((*masked_ids.shape, len(self.tokenizer)), -1e4)
        logits[..., self.faces] = torch.tensor([0.4, 0.25, 0.15, 0.2]).log()
        return logits
"""
OWN_TASKS = """
import uuid
from care_eval import QuestionTask

class Odd(QuestionTask):
    name = "odd"

    def prompt(self, item):
        return item["question"]

    def score(self, item, answer):
        return answer in ("1", "3")

class Drawn(Odd):
    name = "drawn"

    def prompt(self, item):
        return uuid.uuid4().hex[:8]

class Partial(Odd):
    name = "partial"

    def score(self, item, answer):
        return 0.5
"""
ROLLS = [{"question": f"Roll {n}?", "answer": str(1 + n % 2)} for n in range(6)]
SEEDS = [1, 2, 3, 4, 5]


def voted_by_hand(results, marks, k):
    scores = []
    for subset in combinations(range(len(marks)), k):
        votes = Counter(results[each] for each in subset if results[each] is not None)
        winners = [each for each in subset if votes[results[each]] == max(votes.values(), default=0)]
        scores.append(np.mean([marks[each] for each in winners]))
    return np.mean(scores)


def passed_by_hand(marks, k):
    return np.mean([max(subset) for subset in combinations(marks, k)])


def test_two_of_five_pass_at_two_seven_times_in_ten():
    assert pass_at_k([1, 0, 0, 1, 0])[1] == pytest.approx(0.7)


def test_both_are_the_means_over_all_subsets():
    draw = Random(0)
    for _ in range(40):
        results = draw.choices([None, 0, 1, 2, 3][: draw.randint(1, 5)], k=draw.randint(1, 8))
        # Answers with one result can get different marks, as 18 and 18.0 do from lm-eval.
        marks = [float(draw.random() < (0.8 if result == 0 else 0.2)) for result in results]
        sizes = range(1, len(marks) + 1)
        assert pass_at_k(marks) == pytest.approx([passed_by_hand(marks, k) for k in sizes])
        assert vote(results, marks) == pytest.approx([voted_by_hand(results, marks, k) for k in sizes])


@pytest.mark.parametrize("n", [64, 256])
def test_a_vote_of_many_has_its_closed_forms(n):
    right, sizes = 5 * n // 8, np.arange(1, n + 1)
    marks, drawn = [1] * right + [0] * (n - right), stats.hypergeom(n, right, sizes)
    assert vote(marks, marks) == pytest.approx(drawn.sf(sizes // 2) + drawn.pmf(sizes / 2) / 2)
    # Of four results that are equally common, each wins a quarter of the votes.
    assert vote([each % 4 for each in range(n)], [each % 4 == 0 for each in range(n)]) == pytest.approx([0.25] * n)
    assert vote(range(n), marks) == pytest.approx([right / n] * n)


def sizes_of_votes(shard, doc, answers):
    results = Counter(results_of(shard, [Prompt(0, "", [], json.dumps(doc), [])] * len(answers), answers))
    return [count for result, count in results.items() if result is not None]


@pytest.mark.parametrize(
    ("task", "doc", "answers", "sizes"),
    [
        (
            "gsm8k",
            {},
            ["#### 18", "So 18.0.", "$18", "1,000", "1000.0\nQuestion: 3?", "0", "-0.0", "no"],
            [3, 2, 2],
        ),
        ("math500", {"answer": "7"}, [r"So \boxed{\frac12}.", "0.5", "$x=1/2$", r"\sqrt8", r"2\sqrt2", ""], [3, 2]),
        ("math500", {"answer": "7"}, ["(x+1)^2", "1+2x+x^2", "(3, 0.5)", "(3,1/2)", "(0.5, 3)"], [2, 2, 1]),
        ("hellaswag", {"choices": ["w", "x", "y", "z"]}, ["A", "The answer is (a)", "B.", "B or C"], [2, 1]),
    ],
)
def test_equal_results_vote_together_whether_right_or_wrong(tmp_path, task, doc, answers, sizes):
    assert sizes_of_votes(unloaded(tmp_path, task, None).plan.score_shards[0], doc, answers) == sizes


@pytest.mark.parametrize(
    ("match", "gold", "answers", "sizes"),
    [
        (None, "18", ["18", "It is 18.0", "7", "7.00", "none"], [2, 2]),
        ("exact", "18", ["18", "18.", "18.0", ""], [2, 1]),
        (None, "yes", ["Yes.", "true", "No, it is not.", "false"], [2, 2]),
        ("math", "2", [r"\boxed{2}", "2.0", r"\boxed{\frac{1}{2}\text{ m}}", "0.5"], [2, 2]),
        # Only one who knows the right answers would add these two up.
        (None, ["Mumbai", "Bombay"], ["Mumbai", "Bombay", "delhi", "Delhi.\nIt is large."], [1, 1, 2]),
    ],
)
def test_own_questions_vote_as_they_are_matched(tmp_path, match, gold, answers, sizes):
    study = unloaded(tmp_path, "questions", [{"question": "What?", "answer": gold}], study={"match": match})
    shard = study.plan.score_shards[0]
    [(doc, _)] = read_items(shard.prompts, study.store).asked(False).values()
    assert sizes_of_votes(shard, doc, answers) == sizes


@pytest.fixture(scope="module")
def study(tmp_path_factory, masked_lm):
    folder = tmp_path_factory.mktemp("several")
    files = {"die.py": DIE.format(tokenizer=str(masked_lm)), "tasks.py": OWN_TASKS}
    grid = {"models": "die", "data": saved(folder / "rolls.jsonl", ROLLS), "strategies": "none", "steps": 1}
    grid |= {"generate_tokens": 1, "unmask_temp": 0, "token_temp": 1}
    grids = [grid | {"tasks": "questions", "seeds": SEEDS, "token_temp": [0, 1]}]
    grids += [grid | {"tasks": task, "seeds": SEEDS[:3]} for task in ("odd", "drawn", "partial")]
    plugins = [written(folder / name, code) for name, code in files.items()]
    study = Study(folder / "out", {"plugins": plugins}, {"grids": grids}).score()
    derive_table(study.layout, study.record, "pass_at_k")
    return study


def rows_of(study, task, token_temp=1):
    table = pd.read_parquet(study.layout.table("test", "pass_at_k"))
    return table[(table["task"] == task) & (table["token_temp"] == token_temp)]


def texts_by_item(study, task):
    samples = study.samples().query("task == @task and token_temp == 1")
    return samples.groupby("prompt_id")["text"].agg(list).tolist()


def test_a_sample_is_right_where_its_answer_is_the_right_one(study):
    samples = checked_samples(study).query("task == 'questions'")
    assert 0 < samples["score"].mean() < 1
    assert samples["score"].eq(samples["answer"] == samples["right_answer"]).all()


def test_the_table_follows_from_the_stored_texts(study):
    rows, texts = rows_of(study, "questions"), texts_by_item(study, "questions")
    marks = [[text == item["answer"] for text in own] for own, item in zip(texts, ROLLS, strict=True)]
    results = [[text if text.isdigit() else None for text in own] for own in texts]
    assert rows["k"].tolist() == rows["nfe"].tolist() == [1, 2, 3, 4, 5]
    for row in rows.itertuples():
        votes = [voted_by_hand(*own, row.k) for own in zip(results, marks, strict=True)]
        assert row.pass_at_k == pytest.approx(np.mean([passed_by_hand(own, row.k) for own in marks]))
        assert (row.vote, row.vote_se) == pytest.approx((np.mean(votes), stats.sem(votes)))
    assert rows["vote"].nunique() > 1 and set(rows["notes"]) == {""}


def test_seeds_with_identical_texts_are_said_to_be_no_independent_answers(study):
    rows = rows_of(study, "questions", token_temp=0)
    assert rows["pass_at_k"].tolist() == rows["vote"].tolist() == [0.5] * 5
    assert rows["notes"].str.startswith("5 of 5 seeds gave identical texts, and are no independent").all()


def test_a_plugins_answers_vote_by_their_text_and_not_by_their_mark(study):
    rows, texts = rows_of(study, "plugin:odd"), texts_by_item(study, "plugin:odd")
    votes = [voted_by_hand(own, [text in "13" for text in own], 3) for own in texts]
    assert rows["vote"].iloc[-1] == pytest.approx(np.mean(votes))
    assert rows["notes"].str.contains("only equal answers vote together").all()


@pytest.mark.parametrize(("task", "said"), [("drawn", "different prompts"), ("partial", "not marked right or wrong")])
def test_answers_that_cannot_be_pooled_stay_single(study, task, said):
    rows = rows_of(study, f"plugin:{task}")
    assert rows["k"].tolist() == [1] and said in rows["notes"].item()


def test_code_has_no_vote(study, monkeypatch):
    monkeypatch.setitem(TASKS, "questions", replace(TASKS["questions"], runs_code=True))
    table = pass_at_k_table(study.cells().query("task == 'questions'"))
    assert table["vote"].isna().all() and table["pass_at_k"].notna().sum() == 10


def test_a_cells_table_of_an_earlier_release_is_said_to_lack_the_answers(study):
    table = pass_at_k_table(study.cells().drop(columns=["prompts_hash", "texts_hash", "item_results"]))
    assert set(table["k"]) == {1} and table["notes"].str.contains("lacks the answers").all()


def test_the_figure_has_each_doubling_of_k_at_its_cost(study):
    page, rows = draw_page(StudyTables(study.layout, study.plan.record), "pass_at_k"), rows_of(study, "questions")
    first = next(n for n, axes in enumerate(page.axes) if axes.get_title("left").startswith("(b)"))
    for axes, column in zip(page.axes[first : first + 2], ("pass_at_k", "vote"), strict=True):
        assert axes.lines[0].get_xydata().tolist() == rows.query("k != 3")[["nfe", column]].values.tolist()
    assert faults(page) == []


def test_one_seed_gives_no_such_table(tmp_path):
    skipped = unloaded(tmp_path, "questions", ROLLS).plan.record.lacking
    assert ("table", "pass_at_k") in skipped["a task with answers, and two or more seeds"]
