import json
from random import Random

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.checkpoints import tiny_tokenizer
from support.downstream import SUMS, save_long_model, saved
from support.own import CAPITALS, marks_of, own_study, questions_of, unloaded, written
from support.paths import real_data

from care_eval.analysis.anova import anova_table
from care_eval.analysis.verdicts import with_template_verdicts
from care_eval.errors import UserError
from care_eval.models.codec import Codec
from care_eval.protocols.answers.items import Question
from care_eval.records import read_records
from care_eval.study.templates import Template

WHOLE = """
messages:
  - {role: system, content: Be brief.}
  - {role: user, content: Hello}
  - {role: assistant, content: Hi}
  - {role: user, content: "Q: {{ Question }} {x}"}
prefill: "A:"
shots: 1
shots_as_turns: true
stop: "!"
"""


def under(folder, text, rows=CAPITALS, task="questions", name="mine.yaml", **grid):
    return unloaded(folder, task, rows, template=[written(folder / name, text)], **grid)


def test_a_template_gives_turns_to_a_chat_model_and_one_text_to_any_other(tmp_path):
    study = under(tmp_path, WHOLE)
    turns = ("Hello", "Hi"), ("Q: Capital of Chad? {x}", "N'Djamena")
    assert questions_of(study, chat=True)[0] == Question("Q: Capital of Peru? {x}", "A:", turns, "Be brief.")
    plain = "Be brief.\n\nHello\nHi\n\nQ: Capital of Peru? {x} Lima\n\nQ: Capital of Chad? {x}A:"
    assert questions_of(study)[1] == Question(plain)


def test_a_system_message_reaches_the_chat_template():
    template = "{% for m in messages %}{{ m.role }} {{ m.content }} {% endfor %}assistant"
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = template
    codec = Codec(tokenizer, frozenset())
    ids = codec.encode_chat("c", None, [("a", "b")], system="s")
    assert ids == codec.encode("system s user a assistant b user c assistant")


def test_an_answer_ends_at_a_stop_string(tmp_path):
    assert marks_of(under(tmp_path, WHOLE), ["Lima! Or Cusco", "Lima", "! Bamako", "x"])["item_scores"] == [1, 0, 0, 0]


def test_other_stop_strings_keep_the_samples_and_cannot_share_a_study(tmp_path):
    one, other = (under(tmp_path, WHOLE.replace("!", stop), name=f"{stop}.yaml").plan for stop in "ab")
    assert one.work[0].key == other.work[0].key and one.score_shards[0].stem != other.score_shards[0].stem
    with pytest.raises(UserError, match="a and b give the same prompts"):
        unloaded(tmp_path, "questions", CAPITALS, template=[str(tmp_path / f"{name}.yaml") for name in "ab"])


def test_fields_that_are_named_like_the_answer_keep_their_own_values(tmp_path):
    rows = [{"question": "?", "numbers": [3, 5], "answers": "A or B", "answer": 15}]
    assert questions_of(under(tmp_path, "prompt: '{{numbers[1]}} {{answers}}'", rows)) == [Question("5 A or B")]


def test_one_huge_prompt_in_a_hundred_keeps_its_end_and_is_noted(tmp_path):
    rows, model = [{"question": "We " * 400 + "end", "answer": "x"}, *CAPITALS * 25], save_long_model(tmp_path)
    study = own_study(tmp_path, "questions", rows, model, samples=101, generate_tokens=2, steps=[1]).score()
    assert "1 of 101 prompts exceed" in study.cells()["notes"][0] and "We end" in study.samples()["prefix"][0]
    with pytest.raises(UserError, match="has a prompt of"):
        own_study(tmp_path, "questions", rows[:50], model, samples=50).prepare()


def test_braces_in_an_item_stay_text(tmp_path):
    study = under(tmp_path, "{{question}}=\r\n", [{"question": "{{answer}}", "answer": "secret"}], name="mine.txt")
    assert questions_of(study) == [Question("{{answer}}=")]


@pytest.mark.parametrize("drawn", ["true", "false"])
def test_no_item_is_among_its_own_worked_examples(tmp_path, drawn):
    study = under(tmp_path, f"{{prompt: '{{{{question}}}}', shots: 3, random_shots: {drawn}}}", CAPITALS * 2, samples=8)
    for row, question in zip(CAPITALS * 2, questions_of(study), strict=True):
        assert row["answer"] not in question.text and question.text.count("Capital") == 4


def test_random_shots_are_drawn_for_each_item_in_turn_whichever_are_used(tmp_path):
    shots, draw = saved(tmp_path / "shots.jsonl", SUMS), Random(1234)
    text = "{prompt: '{{question}}', shots: 2, random_shots: true, shot_answer: ''}"
    wanted = ["\n\n".join(row["question"] for row in [*draw.sample(SUMS, 2), item]) for item in CAPITALS]
    assert [each.text for each in questions_of(under(tmp_path, text, shots=shots))] == wanted
    assert {each.text for each in questions_of(under(tmp_path, text, shots=shots, samples=2))} < set(wanted)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("prompt: '{{qestion}}'", "has no such field.*Did you mean 'question'"),
        ("prompt: '{{question}} {{answer}}'", "shows each item's own answer"),
        ("prompt: 'Q: {question}'", "no placeholder"),
        ("{prompt: '{{question}}', shots: 4}", "too few rows for 4"),
        ("{prompt: '{{question}}', stops: x}", "stops"),
        ("messages: [{role: assistant, content: '{{question}}'}]", "take turns"),
        ("", "no template|empty"),
    ],
)
def test_a_faulty_template_is_named(tmp_path, text, said):
    with pytest.raises(UserError, match=said):
        questions_of(under(tmp_path, text))


def test_an_unknown_placeholder_stops_a_run_before_any_model_is_fetched(tmp_path, command):
    data, template = saved(tmp_path / "q.jsonl", CAPITALS), written(tmp_path / "t.txt", "{{topic}}")
    flags = "--tasks", "questions", "--data", data, "--template", template, "--outputs", tmp_path / "out"
    status, _, errors = command("run", "--model", "roberta-base", *flags)
    assert status == 2 and "{{topic}}" in errors and not list(tmp_path.rglob("*.parquet"))


def test_a_template_is_keyed_by_its_content_and_not_by_its_name(tmp_path):
    def key(text, name):
        return under(tmp_path, text, name=name).plan.work[0].key

    assert (
        key("{{question}} \r\n\n", "a.txt") == key("prompt: '{{question}}'", "b.yml") != key("{{question}}:", "a.txt")
    )


@pytest.mark.parametrize("name", ["llada_gsm8k", "llada_math", "llada_mbpp", "llada_humaneval", "d1_gsm8k", "d1_math"])
def test_llada_instructs_and_d1s_prompts_can_be_given_as_templates(tmp_path, name):
    theirs, task, data, item = published(name)
    text = json.dumps({key: theirs[key] for key in ("messages", "prefill", "stop")})
    question = questions_of(under(tmp_path, text, data, task, "theirs.json", samples=5000), chat=True)[0]
    wanted = [filled(message["content"], item) for message in theirs["messages"]]
    assert [*(text for turn in question.turns for text in turn), question.text] == wanted
    assert question.opening == theirs["prefill"]


@pytest.mark.parametrize("name", ["lm_eval_gsm8k_cot", "lm_eval_minerva", "lm_eval_mbpp", "lm_eval_humaneval"])
def test_the_built_in_templates_give_lm_evals_prompts(tmp_path, name):
    theirs, task, data, item = published(name)
    study, asked = unloaded(tmp_path, task, data, template=[name], samples=5000), theirs["messages"][0]["content"]
    shots = [filled(asked + theirs["shot_answer"], example) for example in theirs.get("examples", ())]
    assert questions_of(study)[0].text == "\n\n".join([*shots, filled(asked, item)])
    assert list(study.plan.score_shards[0].prompts.template.stop) == theirs["stop"]


def published(name):
    theirs = json.loads(real_data("recipes/prompts.json").read_text())[name]
    files = {"math": "recipes/math500", "mbpp": "recipes/mbpp_test"}
    data = real_data(f"{files.get(theirs['task'], theirs['task'] + '/test')}.jsonl.gz")
    return theirs, theirs["task"].replace("math", "math500"), str(data), next(read_records(data, [])).fields


def filled(text, item):
    tests = item.get("test_list", [])
    fields = item | {f"test_{n}": test for n, test in enumerate(tests)} | {"test_list": "\n".join(tests)}
    for name, value in fields.items():
        text = text.replace("{{" + name + "}}", str(value))
    return text


def test_templates_are_an_axis_of_a_study(tmp_path):
    templates = ["default", written(tmp_path / "bare.txt", "{{question}}")]
    cells = own_study(tmp_path, "gsm8k", SUMS, save_long_model(tmp_path), template=templates, samples=2).score().cells()
    assert list(cells["template"]) == ["default", "bare"] and cells["setup"].nunique() == 2
    assert cells["model"].nunique() == 1


def test_the_templates_effect_and_interaction_equal_paired_t_tests_over_items():
    marks = np.random.default_rng(0).integers(0, 2, (2, 2, 60)).astype(float)
    rows = [
        {"template": f"t{t}", "setup": f"s{t}", "strategy": ("none", "random")[s], "item_scores": marks[t, s].tolist()}
        | {"score": marks[t, s].mean(), "steps": 8, "unmask_temp": 0.0, "seed": 42}
        for t, s in np.ndindex(2, 2)
    ]
    found = anova_table(pd.DataFrame(rows), "score").set_index("effect")["p_repeated"]
    assert found["template"] == pytest.approx(stats.ttest_rel(*marks.mean(axis=1)).pvalue)
    assert found["strategy × template"] == pytest.approx(stats.ttest_rel(*(marks[:, 0] - marks[:, 1])).pvalue)


@pytest.mark.parametrize(
    ("verdicts", "said"),
    [
        (["wins", "wins"], "wins under all 2"),
        (["wins", "inconclusive", "wins"], "wins under 2 of 3"),
        (["wins", "loses", "inconclusive"], "flips"),
        (["inconclusive"] * 2, "inconclusive under all 2"),
    ],
)
def test_a_verdict_says_whether_it_holds_under_each_template(verdicts, said):
    rows = [{"model": "m", "template": f"t{n}", "setup": n, "b": "x", "verdict": v} for n, v in enumerate(verdicts)]
    table = pd.DataFrame([*rows, rows[0] | {"b": "alone"}, rows[0] | {"model": "other", "setup": 9}])
    found = with_template_verdicts(table, "verdict", table[["b"]])["across_templates"]
    assert list(found.fillna("")) == [
        *[said] * len(verdicts),
        f"{verdicts[0]} under 1 of {len(verdicts)}, {len(verdicts) - 1} not judged",
        "",
    ]


TYPED = ["yes", "No", "true", "2.50", "007", "1e3", "1_000", "+5", ".5", "0x1F", "2026-01-31", "null", "~", "1:30"]
EXAMPLE = "prompt: '{{{{question}}}}'\nexamples:\n  - {{question: Q, {}}}\n"


@pytest.mark.parametrize("typed", TYPED)
def test_what_was_typed_into_an_example_reaches_the_model_as_typed(tmp_path, typed):
    text = f"prompt: '{{{{question}}}}'\nexamples:\n  - question: {typed}\n    answer: [{typed}, 7]\n"
    assert questions_of(under(tmp_path, text))[0].text == f"{typed} {typed}\n7\n\nCapital of Peru?"


def test_so_does_what_was_typed_into_any_other_field_or_into_json(tmp_path):
    text = "name: 1.10\nmessages: [{role: system, content: no}, {role: user, content: '{{question}}'}]\nprefill: 1.\n"
    study = under(tmp_path, text + "stop: [007]\nshots_as_turns: yes")
    assert questions_of(study, chat=True)[0] == Question("Capital of Peru?", "1.", (), "no")
    template = study.plan.work[0].prompts.template
    assert (template.name, template.stop, template.shots_as_turns) == ("1.10", ("007",), True)
    text = '{"prompt": "{{question}}", "examples": [{"question": 2.50, "answer": [true, 1e3]}]}'
    assert questions_of(under(tmp_path, text, name="mine.json"))[0].text.startswith("2.50 true\n1e3\n")


@pytest.mark.parametrize(
    ("fields", "stored", "was_right"),
    [
        ("answer: 7", {"answer": 7}, True),
        ("answer: '7'", {"answer": "7"}, True),
        ("answer: [2.5, True]", {"answer": [2.5, True]}, True),
        ("answer: , id: 007", {"answer": None, "id": 7}, True),
        ("answer: 007", {"answer": 7}, False),
        ("answer: yes", {"answer": True}, False),
    ],
)
def test_only_a_template_whose_prompts_were_wrong_has_another_key(tmp_path, fields, stored, was_right):
    released = Template(name="mine", prompt="{{question}}", examples=[{"question": "Q", **stored}])
    assert (under(tmp_path, EXAMPLE.format(fields)).plan.work[0].prompts.template.key == released.key) == was_right


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EXAMPLE.format("answer: {1, 2}"), "answer of example 1 is read as keys and values"),
        (EXAMPLE.format("answer: 1") + "stop:", "stop has no value"),
        (EXAMPLE.format("answer: 1") + "prefill: null", "prefill has no value"),
    ],
)
def test_what_cannot_be_told_from_yamls_own_notation_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        under(tmp_path, text)
