"""From a reply to its answer: think blocks, stop strings and the length limit."""

import pandas as pd
import pyarrow as pa
import pytest
from support.downstream import SUMS
from support.own import marks_of, unloaded

from care_eval.protocols.answers.marks import cut_off
from care_eval.protocols.answers.replies import answer_in
from care_eval.protocols.parallelbench.marks import outputs_of
from care_eval.report.tables import cut_off_notes

OPEN, STOPS = "user\nWhy?assistant<think>\n", ["Q:", "\n\n"]


@pytest.mark.parametrize(
    ("prompt", "reply", "answer"),
    [
        ("Why?", " Oslo\n\nMore", " Oslo"),
        ("Why?", "\n\n<think>\nQ: Bergen?\n\nNo.</think>\n\nOslo\n\nMore", "Oslo"),
        ("Why?", "Well. <think>Bergen</think> Oslo", "Oslo"),
        ("Why?", "<think>a</think>Bergen<think>b</think>Oslo", "Oslo"),
        ("Why?", "Q: Bergen?</think>Oslo", "Oslo"),
        ("Why?", "<think>Oslo", ""),
        ("Why?", "Oslo Q: Next? <think>Rome</think>Rome", "Oslo "),
        ("Why?", "<think>a</think>Oslo Q: Next? <think>Rome", "Oslo "),
        ("Why?", "<think>a</think>\n\n    return 1", "    return 1"),
        ("Why?", 'text.split("</think>")', 'text.split("</think>")'),
        (OPEN, 'It is "Bergen"</think>Oslo', "Oslo"),
        (OPEN, "```\nx\n```</think>```\ny", "```\ny"),
        (OPEN, "Oslo", ""),
        (f"{OPEN}Let me see.", " Oslo", ""),
        (f"{OPEN}\n</think>\n\n", "Oslo", "Oslo"),
        ("What does <think> mean?\nA:", "A tag", "A tag"),
    ],
)
def test_an_answer_follows_the_think_block(prompt, reply, answer):
    assert answer_in(prompt, reply, STOPS).text == answer


def test_lm_evals_scorers_get_the_answer_too(tmp_path):
    replies = ["<think>Question: 7?</think>#### 1", "<think>#### 2", "#### 3\nQuestion: And?\n<think>"]
    columns = marks_of(unloaded(tmp_path, "gsm8k", SUMS[:5], samples=5), [*replies, "", ""])
    assert columns["item_scores"] == columns["item_score_strict"] == [1, 0, 1, 0, 0]


@pytest.mark.parametrize("edition", ["2025", "2026"])
def test_parallelbench_gets_the_answer_too(edition):
    samples = pa.table({"prefix": [OPEN] * 2, "text": ['["a"]\n\n</think>\n\n["b"]', '["a"]']})
    assert [each.text for each in outputs_of(samples, "parallelbench_waiting_line_copy", edition)] == ['["b"]', ""]


def test_an_answer_is_cut_off_if_it_reaches_neither_an_end_token_nor_a_stop_string(tmp_path):
    cell = unloaded(tmp_path, "gsm8k", SUMS, generate_tokens=8).plan.work[0]
    answers = [answer_in("", reply, STOPS) for reply in ("ends", "stops Q:", "<think>Q:", "runs on")]
    assert cut_off(cell, pa.table({"text_tokens": [7, 8, 8, 8]}), answers) == {"cut_off": 0.5}
    (said,) = cut_off_notes(pd.DataFrame({"cut_off": [0.5, 0.25]}))
    assert "cut off 37.5% of the answers (25% to 50%" in said
