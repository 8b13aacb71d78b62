import json
import math
from itertools import permutations

import pytest
import torch
from support.denoisers import Scripted, run, traced
from support.items import on_both
from support.paths import real_data

from care_eval.decoding.denoiser import Denoiser
from care_eval.protocols.parallelbench.items import generated_rows, sudoku_solutions
from care_eval.protocols.parallelbench.marks import bleu, is_right, rouge
from care_eval.protocols.parallelbench.names import PB_TASKS, TEXT_TASKS, stem_of

NAMES = {stem_of(task, "2025"): name for task, (_, name) in PB_TASKS.items() if task not in TEXT_TASKS}


def test_all_score_vectors():
    vectors = json.loads(real_data("parallelbench/score_vectors.json").read_text())["vectors"]
    found = [
        [is_right(NAMES[v["task"]], v["answer"], v["output"], strict) for strict in (False, True)] for v in vectors
    ]
    assert found == [[v["score"], v["score_strict"]] for v in vectors]
    assert len(vectors) == 37


ASH_BO = {"input": ["Ash", "Bo"], "word": "Cy"}
GRID, SQUARE = "1234\n3412\n2143\n4321", {"symbols": list("WXYZ")}


@pytest.mark.parametrize(
    ("name", "answer", "output", "lenient", "strict"),
    [
        ("copy", '["Ash", "Bo"]', 'Not ["Bo"] but ["Ash", "Bo"].', True, True),
        ("copy", '["Ash", "Bo"]', "Ash,Bo", True, False),
        ("copy", '["Ash", "Bo"]', '["Ash", "Bo"', True, False),
        ("copy", '["Ash", "Bo"]', '["Bo", "Ash"]', False, False),
        ("shuffle", ASH_BO, '["Bo", "Ash"]', True, True),
        ("shuffle", ASH_BO, '["Ash", "Bo"]', False, False),
        ("shuffle", ASH_BO, '["Bo", "Bo"]', False, False),
        ("insert_random", ASH_BO, '["Ash", "Cy", "Bo"]', True, True),
        ("insert_random", ASH_BO, '["Cy", "Ash", "Cy", "Bo"]', False, False),
        ("remove_random", ASH_BO, '["Bo"]', True, True),
        ("remove_random", ASH_BO, '["Ash", "Bo"]', False, False),
        ("replace_random", ASH_BO, '["Ash", "Cy"]', True, True),
        ("replace_random", ASH_BO, '["Cy", "Cy"]', False, False),
        ("sudoku_n4", GRID, "Solved:\n" + GRID.replace("2", "2 "), True, False),
        ("sudoku_n4", GRID, GRID.replace("4321", "4312"), False, False),
        ("latin_square_n4", SQUARE, "Here:\nW, X,Y,Z\nX,W,Z,Y\nY,Z,W,X\nZ,Y,X,W", True, True),
        ("latin_square_n4", SQUARE, "W,X,Y,Z\nX,W,Z,Y\nY,Z,W,X\nZ,Y,W,X", False, False),
    ],
)
def test_scores_by_hand(name, answer, output, lenient, strict):
    assert [is_right(name, answer, output, flag) for flag in (False, True)] == [lenient, strict]


@on_both
@pytest.mark.parametrize(("stem", "name"), NAMES.items())
def test_every_items_own_example_is_right_and_the_next_items_is_not(source, stem, name):
    rows = generated_rows(name)
    if source == "real":
        rows = map(json.loads, real_data(f"parallelbench/tasks/{stem}.jsonl").read_text().splitlines())
    answers = [row["answer"] for row in rows]
    examples = [answer if isinstance(answer, str) else answer["example"] for answer in answers]
    assert all(is_right(name, *pair, strict=True) for pair in zip(answers, examples, strict=True))
    assert sum(is_right(name, *pair, strict=False) for pair in zip(answers[1:], examples, strict=False)) < 10


def test_there_are_288_sudokus_and_ours_have_one_solution():
    assert len(sudoku_solutions("____\n" * 4)) == 288
    assert all(sudoku_solutions(row["input"]["puzzle"]) == [row["answer"]] for row in generated_rows("sudoku_n4"))


def test_overlap_by_hand():
    assert rouge("the cats sat down", "a cat sat") == pytest.approx({"rouge1": 4 / 7, "rouge2": 2 / 5, "rougeL": 4 / 7})
    assert bleu("a b c d e", "a b c d f") == pytest.approx((4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)
    assert (bleu("a b c x e", "a b c d e"), bleu("", "a")) == (0, 0)


def commits(confidences, strategy, steps):
    model = Scripted(torch.tensor([[c] + [(1 - c) / 99] * 99 for c in confidences]).log())
    visible = [
        int((~canvas.masked).sum()) for canvas in traced(model, strategy, len(confidences), steps, token_temp=0)[1]
    ]
    return [after - before for before, after in zip([0, *visible], visible, strict=False)]


def test_counts_and_the_factors_last_two_masks():
    assert commits([0.5] * 10, "pb_confidence_topk", 4) == [3, 3, 2, 2]
    assert commits([0.5] * 32, "pb_entropy_topk:dream_counts=true", 8) == [3, 4, 4, 4, 4, 4, 4, 5]
    assert commits([0.5] * 4, "pb_random", 128) == [1] * 4
    # The bounds for ranks 2, 3 and 4 are 0.667, 0.75 and 0.8.
    assert commits([0.9, 0.7, 0.6, 0.3, 0.2], "pb_confidence_factor", 5) == [2, 1, 2]
    assert commits([0.9, 0.7, 0.6, 0.3, 0.2], "factor", 5) == [2, 1, 2]


class Ideal(Denoiser):
    """Exact marginals of a list task, a token per element, with ties broken at random for each position."""

    def __init__(self, task, n):
        self.task, self.n, self.luck = task, n, torch.Generator().manual_seed(0)

    def hidden(self, canvas, context):
        seen = torch.nn.functional.one_hot(canvas.tokens, self.n + 1) * ~canvas.masked[:, :, None]
        own, used = torch.eye(self.n, self.n + 1), seen.sum(dim=1, keepdim=True) > 0
        if self.task == "shuffle":
            weights = (~used).expand(-1, self.n, -1) * (torch.arange(self.n + 1) < self.n)
        else:
            # Token n is the newcomer.
            chance = ~used[:, :, -1:] / canvas.masked.sum(dim=1)[:, None, None] * (self.task == "replace_random")
            weights = own * (1 - chance) + chance * (torch.arange(self.n + 1) == self.n)
        return weights.double().log() + 1e-4 * torch.rand(weights.shape, generator=self.luck)

    def head(self, hidden):
        return hidden.clone()


def accuracy(task, n, strategy, steps, token_temp, samples=3000):
    """By the task's own scorer, and the mean passes."""
    decoded = run(Ideal(task, n), strategy, n, steps, [()] * samples, token_temp=token_temp)
    names = [str(number) for number in range(n)]
    answer = json.dumps(names) if task == "copy" else {"input": names, "word": str(n)}
    right = [is_right(task, answer, json.dumps(list(map(str, row))), strict=True) for row in decoded.tokens.tolist()]
    return sum(right) / samples, decoded.nfe.double().mean().item()


def within_error(expected, samples=3000):
    return pytest.approx(expected, abs=3.5 * math.sqrt(expected * (1 - expected) / samples))


@pytest.mark.parametrize(
    ("n", "k", "exact"), [(4, 1, 1), (4, 2, 0.375), (4, 4, 0.09375), (6, 2, 0.3125), (8, 4, 0.038452)]
)
@pytest.mark.parametrize(("strategy", "token_temp"), [("pb_confidence_topk", 0), ("pb_random", 1)])
def test_shuffle_meets_the_closed_form(n, k, exact, strategy, token_temp):
    expected = exact * (1 - 1 / len(list(permutations(range(n)))))
    assert accuracy("shuffle", n, strategy, n // k, token_temp)[0] == within_error(expected)


@pytest.mark.parametrize(
    ("n", "k", "strategy", "token_temp", "exact"),
    [
        *((8, k, "pb_confidence_topk", 0, exact) for k, exact in ((1, 1), (2, 0.5), (4, 0))),
        *((n, n, "pb_confidence_topk", 1, exact) for n, exact in ((4, 0.421875), (16, 0.379812))),
        *(
            (n, 2, order, 1, exact)
            for n, exact in ((4, 0.65625), (8, 0.780341))
            for order in ("pb_random", "pb_left_to_right")
        ),
    ],
)
def test_replace_random_meets_the_closed_form(n, k, strategy, token_temp, exact):
    assert accuracy("replace_random", n, strategy, n // k, token_temp)[0] == within_error(exact)


def test_thresholds_and_copying_meet_the_closed_forms():
    def threshold(task, g):
        return accuracy(task, 6, f"pb_confidence_threshold:alg_threshold={g}", 6, 0)

    assert (threshold("replace_random", 0.9), threshold("replace_random", 0.8)) == ((1, 6), (0, 1))
    assert threshold("shuffle", 0.6) == (within_error(1 - 1 / 720), 6)
    assert threshold("copy", 0.9) == accuracy("copy", 6, "pb_topk_margin", 1, 0) == (1, 1)
