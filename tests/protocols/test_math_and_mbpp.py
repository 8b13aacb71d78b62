import re

import pytest
from support.paths import real_data

from care_eval.errors import UserError
from care_eval.metrics.sandbox import SandboxLimits, execute_all
from care_eval.protocols.answers import maths, programs
from care_eval.protocols.answers.expressions import published_verdict, strict_verdict
from care_eval.records import read_records
from care_eval.records.record import as_record
from care_eval.study.tasks import TASKS

ADD = {"text": "Add.", "test_list": ["assert add(1, 2) == 3", "assert add(0, 0) == 0"]}
RIGHT = "def add(a, b):\n    return a + b\n"


def marked(gold, answer):
    return {name: values[0] for name, values in maths.mark_math500([{"answer": gold}], [answer], None).items()}


def passes(docs, answers):
    limits = SandboxLimits(cpu_seconds=TASKS["mbpp"].cpu_seconds, wall_seconds=90)
    return programs.mark(docs, answers, lambda sources: execute_all(sources, limits))["score"]


@pytest.mark.parametrize(
    ("gold", "boxed", "equal", "same_text"),
    [
        (r"\frac{1}{4}", "0.25", 1, 0),
        (r"2\sqrt{2}", r"\sqrt{8}", 1, 0),
        (r"90^\circ", "90", 1, 1),
        (r"\frac{1}{3}", r"\dfrac13", 1, 1),
        (r"\frac{1}{3}", "0.33", 0, 0),
        ("(1,2)", "(2,1)", 0, 0),
        (r"3\pi", "3", 0, 0),
        (r"\frac{2}{5}", r"40\%", 1, 0),
        ("40", r"4\%", 0, 0),
        ("4.1e-3", "41e-4", 1, 0),
        ("2e - 1", "2e-1", 1, 1),
        # math-verify's own leniency, which published scores have too.
        ("21_5", "21_8", 1, 0),
    ],
)
def test_math_verify_takes_equal_forms_and_the_text_match_does_not(gold, boxed, equal, same_text):
    marks = marked(gold, rf"So it is $\boxed{{{boxed}}}$.")
    assert marks == {"score": equal, "score_text": same_text, "unanswered": 0, "unparsed": 0}


def test_an_answer_without_mathematics_is_unanswered_and_a_broken_box_is_no_error():
    assert marked("1", "I cannot say.") == {"score": 0, "score_text": 0, "unanswered": 1, "unparsed": 0}
    assert marked("1", r"\fbox{2} \boxed{")["score_text"] == 0


def test_a_result_that_the_parser_cannot_read_is_counted():
    assert marked("2", r"$\boxed{2 +* \frac{}}$")["unparsed"] == 1


def test_a_bare_formula_is_read_whole():
    assert [marked(gold, r" 5\sqrt{5}.")["score"] for gold in (r"\sqrt{125}", "5")] == [1, 0]


def test_each_of_the_500_answers_passes_against_itself():
    golds = [record.text("answer") for record in read_records(real_data("recipes/math500.jsonl.gz"), [])]
    for verdict in (published_verdict, strict_verdict):
        assert [g for g in golds for reply in (g, rf"\boxed{{{g}}}") if not verdict(g, reply).is_right] == []


def test_of_500_llada_answers_182_pass_math_verify_and_162_the_text_match():
    docs = maths.read_math500(list(read_records(real_data("recipes/math500.jsonl.gz"), [])))
    rows = [record.fields for record in read_records(real_data("recipes/math500_llada_d1.jsonl.gz"), [])]
    answers = [re.split(r"<\|eot_id\|>|<\|endoftext\|>", row["generation"])[0] for row in rows]
    marks = maths.mark_math500(docs, answers, None)
    assert (sum(marks["score"]), sum(marks["score_text"])) == (182, 162)
    assert marks["score"] == [row["math_verify_correct"] for row in rows]
    assert marks["score_text"] == [row["d1_correct"] for row in rows]


@pytest.mark.usefixtures("needs_sandbox")
def test_all_500_mbpp_references_pass():
    records = list(read_records(real_data("recipes/mbpp_test.jsonl.gz"), []))
    assert passes(programs.read_mbpp(records), [record.text("code") for record in records]) == [1] * 500


@pytest.mark.usefixtures("needs_sandbox")
def test_an_mbpp_program_is_found_as_models_write_it():
    answers = {
        f"{RIGHT}[DONE]\nMore text": 1,
        f"[BEGIN]\n '{RIGHT}' \n[DONE]": 1,
        f"Here it is:\n```python\n{RIGHT}```\nTry:\n```python\nprint(add(1))\n```": 1,
        f"{RIGHT}```\nThat adds.": 1,
        RIGHT.replace("+", "-"): 0,
        "": 0,
        f"```python\n{RIGHT.replace('+', '-')}```\nNo:\n```python\n{RIGHT}```": 1,
        f"```python\n{RIGHT}```\nNo:\n```python\n{RIGHT.replace('+', '-')}```": 0,
        "```\nimport operator\n```\nThen\n```\ndef add(a, b):\n    return operator.add(a, b)\n```": 1,
        f" {RIGHT}\nassert add(1, 1) == 3\nprint(add(int(input()), 1))\nThat adds them.": 1,
        f"from __future__ import annotations\n{RIGHT}": 1,
        f"{RIGHT}\nYour next task:\n[BEGIN]\ndef other():\n    pass": 1,
        "import operator\nadd = lambda a, b: operator.add(a, b)": 1,
        " def add(a, b):\n\treturn a + b": 1,
        f"<answer>{RIGHT.rstrip()}</answer>": 1,
        "    return a + b": 0,
    }
    assert passes(programs.read_mbpp([as_record("row", ADD)] * len(answers)), list(answers)) == list(answers.values())


@pytest.mark.usefixtures("needs_sandbox")
def test_setup_code_runs_between_the_answer_and_the_assertions():
    item = {"text": "A box.", "test_setup_code": "box = Box()", "test_list": ["assert isinstance(box, Box)"]}
    assert passes(programs.read_mbpp([as_record("row", item)]), ["class Box: pass"]) == [1]


@pytest.mark.usefixtures("needs_sandbox")
def test_the_sanitized_form_has_a_prompt_and_imports():
    tests = ["assert math.isclose(add(1, 2), Fraction(3))"]
    row = {"prompt": "Add.", "test_list": tests, "test_imports": ["import math", "from fractions import Fraction"]}
    docs = programs.read_mbpp(
        [as_record("row", row), as_record("row", row | {"test_imports": repr(row["test_imports"])})]
    )
    assert docs[0]["text"] == "Add." and passes(docs, [RIGHT, RIGHT]) == [1, 1]
    with pytest.raises(UserError, match="test_imports imports scipy"):
        programs.read_mbpp([as_record("row", row | {"test_imports": ["import scipy"]})])


def test_assertions_from_a_table_are_read_and_a_broken_list_is_refused():
    assert programs.read_mbpp([as_record("row", ADD | {"test_list": repr(ADD["test_list"])})]) == programs.read_mbpp(
        [as_record("row", ADD)]
    )
    as_numpy = "[{!r}\n {!r}]".format(*ADD["test_list"])
    assert programs.read_mbpp([as_record("row", ADD | {"test_list": as_numpy})])[0]["test_list"] == ADD["test_list"]
    for tests in ("assert add(1, 2) == 3", [], "['assert f(1']"):
        with pytest.raises(UserError, match="row 3: test_list"):
            programs.read_mbpp([as_record("row 3", ADD | {"test_list": tests})])
