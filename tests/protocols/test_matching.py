"""A user's own questions: right answers as people save them, and formulas."""

import json

import pytest
from support.own import marks_of, questions_of, unloaded, written

from care_eval.errors import UserError
from care_eval.protocols.answers.expressions import strict_verdict
from care_eval.protocols.answers.marks import fault_in_examples
from care_eval.tasks.prompts import Prompt


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (r"3\sqrt{5}", [r"\sqrt{45}", r"The side is 3\sqrt{5} cm.", "3√5", r"As $a=9$, it is 3\sqrt5"], ["3", "5"]),
        (
            "6",
            ["6", "x = 6", "It is **6**.", "6 a day", "<answer>6</answer>"],
            ["2 4", "1, 6", r"6\sqrt{6}", r"It is 6\pi.", "6t", "5 or 6", "6 million"],
        ),
        ("z^2 - 4", ["(z-2)(z+2)", "It expands to z^2 - 4.", "z² − 4"], ["4", "-4", "z^2 + 4"]),
        ("(2, -7)", ["They meet at (2, -7).", r"\left(2,-7\right)"], ["(-7, 2)", "-7"]),
        ("3.4e-9", [r"\boxed{3.4 \times 10^{-9}}", "34e-10", "3.4 × 10⁻⁹ m"], [r"\boxed{3.5e-9}", "0", "3.4"]),
        ("6.02e23", [r"$60.2 \cdot 10^{22}$"], [r"$6.03 \times 10^{23}$"]),
        (r"\frac{1}{3^{60}}", [r"\boxed{3^{-60}}"], [r"\boxed{3^{-61}}", "0", "0.0"]),
        (r"\frac{1}{3}", ["0.333333", "0.3333333333333333", "1/3"], ["0.33", "0.3333339"]),
        ("0", ["0.0"], ["0.0000002", "$10^{-30}$"]),
        ("1", ["1.0"], ["1.0000003"]),
        ("(0.0000003, 1)", [r"(3 \times 10^{-7}, 1)"], ["(0.0000004, 1)"]),
        (r"\frac{x}{2^{90}}", ["2^{-90} x"], ["2^{-91} x"]),
        ("101_2", [r"\boxed{101_{2}}", r"\boxed{101}"], [r"\boxed{101_3}"]),
        ("listen", [r"\boxed{\text{Listen}}", r"\boxed{listen}", "Listen."], [r"\boxed{silent}"]),
        ("mgh", [r"\boxed{ghm}"], [r"\boxed{mg}"]),
        (r"\frac{M}{m}", [r"\boxed{M/m}"], [r"\boxed{\frac{m}{M}}", "1"]),
        (
            r"5\text{ cm}",
            [r"\boxed{5}", r"\boxed{5 \text{ centimetres}}"],
            [r"\boxed{5\,\mathrm{km}}", r"5\text{ cm}^2"],
        ),
        ("5", ["5kg", "5 m/s", "#### 5", "It is 5, not 6."], ["5 hundred", "not 5", "It isn't $5$.", "negative 5"]),
        ("5", [r"\boxed{4} No wait, \boxed{5}"], [r"\boxed{5} No wait, \boxed{4}", r"\boxed{4} or \boxed{5}"]),
        ("1, 2", [r"\boxed{1} and \boxed{2}"], [r"\boxed{2}"]),
        ("12 cm", ["12cm", r"\boxed{\text{12 cm}}", "It is 12 centimetres."], ["12 km", "It is 12 meters."]),
        ("35", ["35_{10}"], ["35_8", "35₈"]),
        ("4t", ["$4t$"], ["4"]),
        (r"12.5\%", ["12.5%", r"\boxed{12.5}", r"\boxed{\frac18}"], [r"\boxed{0.125\%}"]),
        (r"\frac{7}{2}", [r"3\frac{1}{2}", "3 1/2", "3½"], ["1/2", r"\frac{3}{2}"]),
        ("8", [r"First $2$, so \boxed{8}"], [r"First $8$, so $\boxed{9 +* \frac{}}$"]),
    ],
)
def test_equal_formulas_pass_and_unequal_ones_do_not(gold, right, wrong):
    assert [reply for reply in right + wrong if strict_verdict(gold, f" {reply}").is_right] == right


@pytest.mark.parametrize(
    ("cell", "right", "wrong"),
    [
        ("['Mumbai', 'Bombay']", ["Bombay", "mumbai."], ["Delhi", "MumbaiBombay"]),
        ("['Mumbai'\n 'Bombay']", ["Bombay"], ["MumbaiBombay"]),
        ('["N\'Djamena", "Fort-Lamy"]', ["N'Djamena"], ["N"]),
        ('c("8", "eight")', ["Eight", "It has 8 legs"], ["6"]),
        ("['2,962 metres', '2,962']", ["2962", "2962 metres"], ["962"]),
        ("TRUE", ["Yes", "true.", "**Yes**, it does."], ["No", "Yes and no", "Yes, or rather no.", "Yesterday"]),
        ("no", ["False", "No, that is not true.", "The answer is no."], ["Yes", "No one knows", "No. 5", "Not sure"]),
        ("[np.str_('Lima'), np.str_('Rimac')]", ["Rimac"], ["np"]),
        ("array(['Lima', 'Rimac'], dtype=object)", ["Rimac"], ["object"]),
        (r'["AC\/DC", "O\u0027Neil"]', ["AC/DC", "O’Neil"], ["AC"]),
        (
            "True",
            ["Yes they do", "They are mammals.\nSo the answer is yes.", r"\boxed{\text{Yes}}"],
            ["The answer is yes or no", "Yes. Wait, the answer is no.", "It is true that they swim. Answer: no"],
        ),
        ("0.35", ["35%", "It is 35 percent."], ["35", "3.5%"]),
        ("35%", ["35", "0.35", r"\boxed{35\%}"], ["0.35%"]),
        ("1", ["1"], ["I am 100% sure"]),
        (r"2 \times 10^3", ["2,000"], ["2", "3"]),
        ("1 1/4", ["1.25", "5/4"], ["1/4"]),
    ],
)
def test_a_right_answer_in_a_table(tmp_path, cell, right, wrong):
    replies, quoted = right + wrong, cell.replace('"', '""')
    (data := tmp_path / "q.csv").write_text("question,answer\n" + f'Which?,"{quoted}"\n' * len(replies))
    marks = marks_of(unloaded(tmp_path, "questions", str(data), samples=9), replies)["item_scores"]
    assert [reply for reply, mark in zip(replies, marks, strict=True) if mark] == right


def test_each_answer_of_a_list_is_matched_in_its_own_way(tmp_path):
    rows = [{"question": "?", "answer": answer} for answer in (["about 1,400", "1,400"], True, "[3, 1]")]
    assert marks_of(unloaded(tmp_path, "questions", rows), ["1400", "Yes", "3"])["item_scores"] == [1, 1, 0]


@pytest.mark.parametrize("answer", ["[3, 1]", "['b', 'a']", "[b, a]"])
def test_a_text_that_may_be_a_list_needs_a_match(tmp_path, answer):
    rows = [{"question": "?", "answer": answer}] * 2
    with pytest.raises(UserError, match="could be a list of right answers"):
        marks_of(unloaded(tmp_path, "questions", rows), [answer] * 2)
    exact = unloaded(tmp_path, "questions", rows, study={"match": "exact"})
    assert marks_of(exact, [answer, answer[1:-1].split(",")[0]])["item_scores"] == [1, 0]


def test_a_worked_example_shows_one_of_its_answers(tmp_path):
    data = written(tmp_path / "q.csv", "question,answer\nA?,\"['x', 'y']\"\nB?,['z']\n")
    template = written(tmp_path / "t.yaml", "{prompt: '{{question}}', shots: 1}")
    assert questions_of(unloaded(tmp_path, "questions", data, template=template))[1].text == "A? x\n\nB?"


def test_a_stored_prompt_whose_example_shows_a_whole_list_is_found(tmp_path):
    data = written(tmp_path / "q.csv", "question,answer\nA?,['x']\nB?,['z']\n")
    template = written(tmp_path / "t.yaml", "{prompt: '{{question}}', shots: 1}")
    asked = unloaded(tmp_path, "questions", data, template=template).plan.cells[0].prompts

    def fault(example, question):
        doc = {"question": question, "answer": "['z']", "_answer": "['z']"}
        return fault_in_examples(asked, [Prompt(1, f"A? {example}\n\n{question}", [], json.dumps(doc), [])])

    assert "a whole list" in fault("['x']", "B?")
    assert fault("x", "B?") is fault("x", "Which of ['y', 'z']?") is None


def test_an_item_among_a_templates_examples_is_asked_without_it(tmp_path):
    rows = [{"question": "A?", "answer": "x"}, {"question": "B?", "answer": "y"}]
    template = written(tmp_path / "t.yaml", f"{{prompt: '{{{{question}}}}', examples: {rows}}}")
    assert questions_of(unloaded(tmp_path, "questions", rows, template=template))[0].text == "B? y\n\nA?"
