import json
import shutil

import pyarrow as pa
import pytest
from support.own import unloaded, written
from support.samples import checked_samples
from support.studies import Study

from care_eval.api.results import Results
from care_eval.errors import UserError
from care_eval.protocols.answers.marks import answers_by_sample
from care_eval.protocols.answers.prompts import read_items
from care_eval.tasks.prompts import Prompt, Prompts

METRIC = """
from care_eval import SampleMetric

class Size(SampleMetric):
    name = "characters"

    def measure(self, text, item):
        return len(text)
"""
TEA = {"choices": ["pours", "is", "a b", "c"], "gold": 2}
ADD = {"test_list": ["assert add(1, 2) == 3"], "test_setup_code": ""}
CODE = {"prompt": "def f():\n    'One.'\n", "entry_point": "f", "test": "def check(f): ..."}


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Its filter rejects about half of the texts."""
    monkeypatch.setattr("care_eval.metrics.measure.is_english", lambda text: len(text) % 2 == 0)
    top = {"plugins": [written(tmp_path / "size.py", METRIC)]}
    study = Study(tmp_path / "out", top, strategies=["none", "random_order"], samples=12).score()
    (tmp_path / "size.py").unlink()
    return Results(study.layout, "test")


def test_each_text_has_its_scores_and_only_the_accepted_ones_make_the_cells(study):
    samples = checked_samples(study, "characters")
    kept = samples["text"].str.len() % 2 == 0
    assert 0 < kept.mean() < 1 and samples["accepted"].equals(kept)
    assert samples["characters"].equals(samples["text"].str.len().where(kept))
    assert samples["ppl"].notna().all() and samples["reference"].str.split().str.len().eq(12).all()


def test_samples_name_their_data_and_setup(study):
    named = ["corpus", "setup"]
    assert study.samples()[named].drop_duplicates().equals(study.cells[named].drop_duplicates())


def test_texts_outlast_their_scores(study, capsys):
    shutil.rmtree(study.layout.store.root / "marks")
    samples = study.samples()
    assert len(samples) == 24 and "ppl" not in samples
    assert capsys.readouterr().err.count("lack their scores") == 1
    with pytest.raises(UserError, match="no stored score"):
        study.compare("random_order", "none", examples=1)


def test_the_command_shows_the_examples_of_python_below_the_verdicts(study, command):
    flags = "compare", "random_order", "none", "--outputs", study.layout.outputs
    examples = study.compare("random_order", "none", examples=2, metric=["self_bleu", "characters"])
    status, printed, _ = command(*flags, "--examples", 2, "--metric", "self_bleu", "characters")
    assert status == 0 and printed.startswith(command(*flags, "--metric", "self_bleu", "characters")[1])
    assert len(examples) and set(examples["metric"]) == {"characters"}
    assert all(text in printed for text in (*examples["a_text"], *examples["b_text"]))
    assert {row["metric"] for row in json.loads(command(*flags, "--examples", 1, "--json")[1])} == {"ppl"}
    for mistake, message in ((["--examples", 0], "above 0"), (["--examples", 1, "--curve"], "Remove --curve")):
        assert message in command(*flags, *mistake)[2]


def read_out(shard, doc, reply):
    prompts = Prompts([Prompt(0, "", [], json.dumps(doc), [])], [], {})
    columns = answers_by_sample(shard, prompts, pa.table({"text": [reply]}), None)
    return columns["answer"][0].as_py(), columns["right_answer"][0].as_py()


@pytest.mark.parametrize(
    ("task", "doc", "reply", "expected"),
    [
        ("gsm8k", {"answer": "2 + 1\n#### 3"}, "<think>7</think> So 3.\nQuestion: 5?", ("3.", "3")),
        # lm-eval takes the last number, and so marks this as wrong.
        ("gsm8k", {"answer": "#### 3"}, "#### 3\nThat took 2 steps", ("2", "3")),
        ("gsm8k", {"answer": "#### 3"}, "No idea", (None, "3")),
        ("hellaswag", TEA, "The answer is (b).", ("B", "C")),
        ("math500", {"answer": "0.5"}, r"So \boxed{\frac{1}{2}}.", (r"\frac{1}{2}", "0.5")),
        ("humaneval", CODE, "Here:\n```python\ndef f():\n    return 1\n```", ("def f():\n    return 1", CODE["test"])),
        ("mbpp", ADD, "def add(a, b): return a\n[DONE] Fine.", ("def add(a, b): return a", "assert add(1, 2) == 3")),
    ],
)
def test_a_benchmarks_sample_has_the_answer_that_was_marked_and_the_right_one(tmp_path, task, doc, reply, expected):
    answer, right = read_out(unloaded(tmp_path, task, None).plan.score_shards[0], doc, reply)
    assert (answer and answer.strip(), right) == expected


def test_a_place_among_choices_does_not_pass_for_the_right_answer(tmp_path):
    shard = unloaded(tmp_path, "lm_eval:gsm8k", None).plan.score_shards[0]
    assert read_out(shard, {"choices": ["2", "4", "6"], "answer": 2}, "C") == ("C", None)
    assert read_out(shard, {"question": "1 + 1", "answer": 2, "_until": ["."]}, "2") == ("2", "2")


@pytest.mark.parametrize(
    ("match", "gold", "reply", "expected"),
    [
        (None, "18", "It is 1,800.", ("1800", "18")),
        (None, "yes", "False, I think.", ("no", "yes")),
        (None, ["Mumbai", "Bombay"], "Delhi.\nIt is large.", ("delhi", '["Mumbai", "Bombay"]')),
        ("math", "2", r"\boxed{\sqrt{2}}", (r"\sqrt{2}", "2")),
    ],
)
def test_so_has_a_sample_of_own_questions(tmp_path, match, gold, reply, expected):
    study = unloaded(tmp_path, "questions", [{"question": "What?", "answer": gold}], study={"match": match})
    shard = study.plan.score_shards[0]
    [(doc, _)] = read_items(shard.prompts, study.store).asked(False).values()
    assert read_out(shard, doc, reply) == expected
