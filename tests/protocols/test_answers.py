"""GSM8K and HellaSwag, against lm-eval's own tasks and the gold answers."""

from decimal import Decimal
from itertools import islice
from pathlib import Path

import pytest
from support.items import items_file, on_both

from care_eval.errors import UserError
from care_eval.protocols.answers import hellaswag, maths
from care_eval.protocols.answers.hellaswag import mark_likelihoods
from care_eval.protocols.answers.numbers import Number, final_number
from care_eval.records import Record, read_records


def lm_eval_task(name, splits, **changes):
    import datasets
    import lm_eval
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.tasks._yaml_loader import load_yaml

    data = {split: datasets.Dataset.from_list([row.fields for row in rows]) for split, rows in splits.items()}
    config = load_yaml(Path(lm_eval.__file__).parent / f"tasks/{name}/{name}.yaml")
    return ConfigurableTask(config=config | {"custom_dataset": lambda **_: datasets.DatasetDict(data), **changes})


@pytest.mark.parametrize(("source", "count", "by_chance"), [("made_up", 6, 0), ("real", 1319, 39)])
def test_all_gold_answers_of_gsm8k_are_right_and_their_neighbours_are_not(tmp_path, source, count, by_chance):
    docs = maths.read_gsm8k(list(read_records(items_file(source, "gsm8k/test", tmp_path))))
    answers = [f" {doc['answer']}\n\nQuestion: What is 1 + 1?\nAnswer: #### 2" for doc in docs]
    right, shifted = maths.mark_gsm8k(docs, answers, None), maths.mark_gsm8k(docs[1:], answers[:-1], None)
    for scorer in ("score", "score_strict", "score_numeric"):
        assert right[scorer] == [1] * count
        assert sum(shifted[scorer]) <= by_chance


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("It costs $29.00.", "29"),
        ("72, in total, so yes", "72"),
        ("#### 70,000", "70000"),
        ("It falls to -3", "-3"),
        ("a loss: -$1,200.50", "-1200.5"),
        ("10-3", "3"),
        ("#### 18 eggs in 2 days", "18"),
        ("1,2345", "2345"),
        ("about .5", "0.5"),
        ("So it is.5", "5"),
        ("no number, at all.", None),
        (r"$\boxed{12{,}500}$", "12500"),
        (r"\(1\,250\,000\) in all", "1250000"),
        (r"\boxed{\$8,\!400.50}", "8400.5"),
        ("9\u202f100", "9100"),
        (r"She has \boxed{31} after 5 days.", "31"),
        (r"\boxed{30}, no: \boxed{\text{31 cm}^2} for 2", "31"),
        (r"\boxed{30 + 1 = 31} in 5 days", "31"),
        (r"\boxed{-\$4}", "-4"),
        (r"\boxed{\frac{3}{4}}", "0.75"),
        ("She eats 1/2", "0.5"),
        ("1/0", None),
        (r"an area of 31 m^2", "31"),
        (r"After 5 days, \boxed{} she has 31", "31"),
        ("#### Step 1\n30 + 1 = 31", "31"),
        ("#### 1. Add them\n30 + 1 = 31", "31"),
        ("#### 2 baskets\n30 + 1 = 31\n#### Step 3: check", "31"),
        ("#### Plan\nAdd 5.\n#### 31\nThat took 5 days.", "31"),
        ("#### Final Answer:\n**$31**\nThat took 5 days.", "31"),
        ("##### 1\n30 + 1 = 31", "31"),
        ("#### 31\n\nQ: And 2 + 2?\n#### 4", "31"),
        ("#### 30 + 1 = 31", "31"),
        ("The answer is 31, after 5 days.", "31"),
        ("The answer is 30 + 1 = 31.", "31"),
        ("The answer is 2.5e-5.", "0.000025"),
        ("It is 7E+3 J", "7000"),
        (r"$\boxed{-3.1 \times 10^{-2}\,\text{m s}^{-1}}$", "-0.031"),
        (r"\boxed{3\cdot10^8}", "3e8"),
        ("The answer is 4.2 x 10^7 grams, for 6 days.", "42e6"),
        ("6.02 × 10²³ mol⁻¹", "6.02e23"),
        ("1.5 * 10**3", "1500"),
        ("about 10^(-3)", "0.001"),
        (r"\boxed{2^{10}}", "1024"),
        ("$1.2 million", "1200000"),
        (r"\boxed{4 \text{ billion}}", "4e9"),
        ("It has **5** eggs and **12** hens", "12"),
        (r"\boxed{-2\frac{1}{2}}", "-2.5"),
        (r"\boxed{-\dfrac34}", "-0.75"),
        ("It takes 1 3/4 cups", "1.75"),
        ("3½ hours", "3.5"),
        ("−4", "-4"),
        (r"\boxed{45^\circ}", "45"),
        ("She has 3 pies", "3"),
        (r"\boxed{\sqrt{50} \approx 7.07}", "7.07"),
        (r"\boxed{2\sqrt{3}}", None),
        (r"\boxed{7\pi}", None),
        (r"\boxed{\frac{\pi}{2}}", None),
        (r"\boxed{\frac{1}{x}}", None),
        (r"\boxed{2^n}", None),
        (r"\boxed{3, 4}", None),
        (r"\boxed{3 + 4}", None),
        ("It is √2", None),
        ("It is 6, not 5.", "6"),
        ("It isn't 5", None),
        ("4 or 5", None),
        ("3 hundred million", "3e8"),
        ("3 times 10^8", "3e8"),
        ("1 250 000", "1250000"),
        ("In 2020 100 came", "100"),
        ("negative 5", "-5"),
        ("It falls to –5", "-5"),
        ("5 / 2", "2.5"),
        ("2 and a half", "2.5"),
        ("44 g of CO2", "44"),
        ("The answer is 4π.", None),
    ],
)
def test_the_numeric_match(text, number):
    assert final_number(text) == (number and Number(Decimal(number)))


def test_lm_evals_scorer_stands_beside_the_numeric_match():
    marks = maths.mark_gsm8k([{"question": "?", "answer": "#### 29"}] * 3, ["It costs $29.00.", "So 29", "None"], None)
    assert marks == {"score": [0, 1, 0], "score_strict": [0, 0, 0], "score_numeric": [1, 1, 0], "unanswered": [0, 0, 1]}


@on_both
def test_the_four_shot_prompt_is_lm_evals(tmp_path, source):
    files = (items_file(source, f"gsm8k/{name}", tmp_path) for name in ("test", "train_first50"))
    test, train = (list(islice(read_records(file), 5)) for file in files)
    task = lm_eval_task("gsm8k", {"test": test, "train": train}, fewshot_config={"sampler": "first_n"})
    own = maths.ask_gsm8k(maths.read_gsm8k(test)[0], maths.read_gsm8k(train)[:4], chat=False)
    assert own.text == task.fewshot_context(test[0].fields, 4)


@pytest.mark.parametrize("form", [" {ending}", "It is:\n\n{letter}. {ending}", "{options}\nAnswer: {letter}"])
@on_both
def test_the_words_of_endings_are_not_taken_for_letters(tmp_path, source, form):
    docs = hellaswag.read(list(islice(read_records(items_file(source, "hellaswag/validation_1000", tmp_path)), 200)))
    for doc in docs:
        options = "".join(f"{letter}. {ending}\n" for letter, ending in zip("ABCD", doc["choices"], strict=True))
        answer = form.format(ending=doc["choices"][doc["gold"]], letter="ABCD"[doc["gold"]], options=options)
        assert hellaswag.choice_in(answer, doc["choices"]) == doc["gold"]


@on_both
def test_hellaswags_likelihoods_are_marked_as_lm_eval_marks_them(tmp_path, source):
    records = list(islice(read_records(items_file(source, "hellaswag/validation_1000", tmp_path)), 30))
    task, docs = lm_eval_task("hellaswag", {"train": records, "validation": records}), hellaswag.read(records)
    likelihoods = [[-(len(ending) % 7) - 1.0 for ending in doc["choices"]] for doc in docs]
    theirs = [
        task.process_results(doc, [(v, False) for v in row])
        for doc, row in zip(task.eval_docs, likelihoods, strict=True)
    ]
    own = mark_likelihoods(docs, likelihoods)
    assert own["score_likelihood"] == [row["acc"] for row in theirs] != own["score_likelihood_norm"]
    assert own["score_likelihood_norm"] == [row["acc_norm"] for row in theirs]


@pytest.mark.parametrize(
    ("answer", "choice"),
    [
        (" B", 1),
        (" A\n\nNext", 0),
        ("A. runs", 0),
        ("The answer is (C).", 2),
        ("**D** fits", 3),
        ("Option A best fits, since B makes no sense.", 0),
        ("The answer is A as he is cooking", 0),
        (" he leaves.\n\nTea: He boils water.\nA. pours", None),
        ("A is the likeliest", 0),
        ("A man would not fly, so C", 2),
        (" sits down again.", 2),
        ("CD and 3D and vitamin B-12", None),
        ("", None),
        ("The likeliest ending is:\n\nD. flies", 3),
        ("He is tired.\n\nAnswer: C", 2),
        ("He is tired.\n\n**C**", 2),
        ("It can't be A. The answer is D.", 3),
        ("Not B but C", 2),
        ("A and B make no sense, so D.", 3),
        ("Option C is wrong.", None),
        ("B doesn't fit. Final answer: (A)", 0),
        ("B is tempting, yet D is the most plausible.", 3),
        ("The answer is B. No, wait: the answer is D.", 3),
        ("The answer is D, rather than B.", 3),
        ("The answer is not D.", None),
        ("Answer: A\n\nOption B has him sit.", 0),
        ("A. runs\nB. sits\nC. sits down\nD. flies\n\nAnswer: C", 2),
        ("A. runs\nB. sits\nC. sits down\nD. flies", None),
        ("A: unlikely.\nB: wrong.\nC: it fits.", 2),
        ("B or C", None),
        ("B, not A.", 1),
        ("A, not B", 0),
        ("A not B", 0),
        ("(C) - not option (D)", 2),
        ("The answer is B, not A or C.", 1),
        ("B, not A, C or D", 1),
        ("D, not the others", 3),
        ("B, and A is wrong.", 1),
        ("C, A doesn't fit", 2),
        ("B, no doubt", 1),
        ("C, not likely. D", 3),
        ("B is not a good fit, so C", 2),
        ("A, B and C are wrong", None),
        ("A is less likely than D.", 3),
        (" C\n\nTea: He pours.\n\nWhich ending is the most plausible?\nA. x\nB. y\nAnswer: B", 2),
        (" C\n\nTea: He pours.\nAnswer: B", 2),
        (r"B looks fine, but $\boxed{\text{D}}$", 3),
        (" d", 3),
        ("(a)", 0),
        ("c) sits down", 2),
        ("the answer is c.", 2),
        ("Answer: a", 0),
        ("The answer is a man who sings.", None),
        (" a man sings", None),
        ('I think he "sits down".', 2),
    ],
)
def test_a_generated_choice(answer, choice):
    assert hellaswag.choice_in(answer, ["runs", "sits", "sits down", "flies"]) == choice


@pytest.mark.parametrize(
    ("read", "fields", "message"),
    [
        (maths.read_gsm8k, {"question": "?", "answer": "5"}, "must end with ####"),
        (maths.read_gsm8k, {"text": "?"}, "no field 'answer'"),
        (hellaswag.read, {"endings": list("abcd"), "label": ""}, "Use the validation split"),
        (hellaswag.read, {"endings": "abcd", "label": 1}, "list of four texts"),
    ],
)
def test_a_row_of_another_shape_is_named(read, fields, message):
    with pytest.raises(UserError, match=f"line 3.*{message}"):
        read([Record("file, line 3", fields)])


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("Answer: 5 (since 2 and 3)", 5),
        ("**Answer:** 12\nThat is 3 boxes of 4.", 12),
        ("Answer: 3 apples cost 6, so one costs 2", 2),
        ("Answer: 1. Add them\n2. That gives 9", 9),
    ],
)
def test_a_labelled_answer_counts_only_where_it_stands_alone(reply, number):
    assert final_number(reply).value == number
