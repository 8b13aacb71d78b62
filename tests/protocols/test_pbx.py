import json
import math

import numpy as np
import pandas as pd
import pytest
from support.paths import real_data

from care_eval.protocols.parallelbench.names import PB_TASKS
from care_eval.protocols.parallelbench.pbx import aup, crossing, pb_intervals, pb_scores, usable
from care_eval.protocols.parallelbench.tables import defects, ranked

TOP_K = ("confidence-topk", "entropy-topk", "l2r", "random", "topk-margin")
COPY = "parallelbench_waiting_line_copy"


def test_all_pbx_vectors():
    vectors = json.loads(real_data("parallelbench/pbx_vectors.json").read_text())["vectors"]
    assert len(vectors) == 8
    for vector in vectors:
        expected = {name: math.nan if value is None else value for name, value in vector["expected"].items()}
        assert pb_scores(usable(pd.DataFrame(vector["rows"]))) == pytest.approx(expected, abs=1e-9, nan_ok=True)


@pytest.mark.parametrize("model", ["dream", "llada15"])
def test_the_published_curves_give_the_published_leaderboard(model):
    published = real_data("parallelbench/published")
    for method, values in json.loads((published / f"leaderboard/{model}.json").read_text())["results"].items():
        curve = pd.read_csv(published / f"figures/{model}/{method}.csv").query("task == 'avg'")
        found = {level: crossing(curve["tps"], curve["accuracy"], int(level), method not in TOP_K) for level in values}
        assert {level: np.nan_to_num(value) for level, value in found.items()} == pytest.approx(values, abs=1e-9), (
            method
        )


def row(setting, speed, score, **more):
    given = {"task": COPY, "unmasking": "confidence_threshold", "alg_threshold": setting, "max_tokens": 32}
    return given | {"nfe": 32 / speed, "score": score, "n_samples": 100} | more


def test_pbx_by_hand():
    # Means of 88, 66, 74 and 54 at 1, 2, 4 and 8 tokens a step: the dip is ignored, and nothing is extrapolated.
    means = {0.9: (1, 88), 0.8: (2, 66), 0.7: (4, 74), 0.6: (8, 54)}
    rows = [row(tau, speed, mean + 6) for tau, (speed, mean) in means.items()] * 2
    rows += [row(tau, speed, mean - 6, task="other") for tau, (speed, mean) in means.items()]
    rows = pd.DataFrame([*rows, row(0.5, 16, math.nan), row(0.4, 16, 99, nfe=0)])
    between = {"PB90": math.nan, "PB80": 1 + 8 / 22, "PB70": 4.8, "PB60": 6.8}
    assert pb_scores(usable(rows)) == pytest.approx(between, nan_ok=True)
    top_k = rows.assign(unmasking="confidence_topk", steps=rows["nfe"])
    assert pb_scores(usable(top_k)) == pytest.approx({"PB90": math.nan, "PB80": 1, "PB70": 4, "PB60": 4}, nan_ok=True)


@pytest.mark.parametrize("per_item", [True, False])
def test_the_interval_covers_the_true_pbx(per_item):
    # True scores of 95 and 55 at 2 and 10 tokens a step put PB80 at 5.
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        luck = rng.random(100)
        items = [(luck < chance).astype(float) for chance in (0.95, 0.55)]
        rows = [
            row(1 / speed, speed, 100 * marks.mean(), **({"item_scores": marks} if per_item else {}))
            for speed, marks in zip((2, 10), items, strict=True)
        ]
        interval = pb_intervals(usable(pd.DataFrame(rows)))
        covered.append(interval["PB80_low"] <= 5 <= interval["PB80_high"] < interval["PB80_low"] + 4)
    assert np.mean(covered) >= 0.85


@pytest.mark.parametrize(
    ("extra", "warning"),
    [
        ({"task": "parallelbench_waiting_line_sort"}, "its key sorts by first name"),
        ({"task": "parallelbench_text_writing_paraphrasing"}, "any grammatical sentence"),
        ({"task": "parallelbench_waiting_line_reverse"}, "the settings cover different tasks"),
        ({"temperature": 0.5}, "differ in temperature"),
        ({"task": "parallelbench_puzzles"}, "counts as a task"),
        ({"output_length": 8}, "fill 25% of the canvas"),
        ({"task": "parallelbench_puzzles_sudoku_n4"}, "may have several solutions"),
        ({"max_tokens": 128}, "not the task's own"),
        ({"edition": "2025"}, "the editions 2025 and 2026 are averaged"),
        ({"unmasking": "random", "steps": 128}, "k counts as below 1"),
        ({"ambiguous": 0.2}, "20% of the Sudokus"),
        ({"block_length": 128}, "block_length exceeds max_tokens"),
        ({"edition": "generated"}, "not comparable"),
        ({"alg_threshold": 0.1, "nfe": 1}, "only a lower bound"),
    ],
)
def test_each_defect_is_named_where_it_touches_a_result_and_only_there(extra, warning):
    sound = [row(0.9, 2, 95), row(0.5, 10, 55)]
    before, after = ("; ".join(defects(usable(pd.DataFrame(rows)))) for rows in (sound, [*sound, sound[0] | extra]))
    assert warning in after and warning not in before
    assert f"of the {len(PB_TASKS)} tasks" in after


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([(9.11, 73.09), (1, 74.02)], 637.6549),
        ([(1, 74.00), (5.14, 72.63)], 358.1422),
        ([(1, 72.55)], 72.55),
        ([(1, 74.00), (3, 68.9), (5.14, 72.63), (20, 10)], 358.1422),
    ],
)
def test_aup_gives_d3llms_published_values_and_drops_what_falls_short(points, expected):
    assert aup(points, y_max=74.98) == pytest.approx(expected, abs=1e-4)


def test_a_better_method_on_the_same_tasks_lowers_the_others_aup():
    def row(method, k, score, task=COPY):
        speed = {"k": k, "max_tokens": 32, "nfe": 32 / k}
        return {"method": method, "unmasking": "random", "task": task, "score": score, **speed}

    rows = [row("a", 1, 80), row("a", 4, 80), row("elsewhere", 1, 99, task="other")]
    alone, beside = (
        ranked(pd.DataFrame(each), ["method"]).set_index("method") for each in (rows, [*rows, row("b", 1, 100)])
    )
    assert alone.loc["a", ["AUP", "y_max"]].tolist() == [320, 80]
    assert beside.loc["a", ["AUP", "y_max"]].tolist() == pytest.approx([80 + 240 * math.exp(-0.6), 100])
