"""Small studies of the downstream tasks."""

import json

from support.checkpoints import save_masked_lm
from support.studies import Study

SUMS = [{"question": f"What is {n} + 1?", "answer": f"{n} + 1\n#### {n + 1}"} for n in range(9)]
CODE = {"prompt": "def f():\n    return 1\n", "test": "def check(f):\n    assert f() == 1", "entry_point": "f"}
STORY = {"activity_label": "Tea", "ctx_a": "He boils water.", "ctx_b": "he", "endings": ["pours", "is", "a b", "c"]}
ITEMS = {"gsm8k": SUMS, "humaneval": [CODE] * 2, "hellaswag": [STORY | {"label": str(n % 4)} for n in range(20)]}


def save_long_model(folder):
    return str(save_masked_lm(folder / "model", max_position_embeddings=300))


def saved(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def study_of(folder, task, model, top=None, study=None, **grid):
    data = saved(folder / f"{task}.jsonl", ITEMS[task])
    return Study(
        folder / "out", top, study, **({"models": [model], "tasks": [task], "data": data, "steps": [2]} | grid)
    )
