"""The rows that passes are fed over the rows that they need, on the prompts of the recipe `llada-base`.

The tokenizer is ModernBERT's. A task's items come from the hub, unless they lie where the tests find them.
"""

from collections.abc import Iterator, Sequence

from benchmarks.studies import prepared
from benchmarks.timing import Row
from care_eval.errors import UserError
from care_eval.stages.batches import longest_first, of_similar_length
from care_eval.tasks.prompts import Prompt
from tests.support.paths import has_real_data, real_data

LENGTH, BATCH_SIZES = 256, (24, 64)
FILES = {
    "gsm8k": {"data": "gsm8k/test", "shots": "gsm8k/train_first50"},
    "math500": {"data": "recipes/math500"},
    "humaneval": {"data": "humaneval/test"},
    "mbpp": {"data": "recipes/mbpp_test"},
}


def as_in_a_job(prompts: Sequence[Prompt], size: int) -> list[Sequence[Prompt]]:
    batches, waiting = [], longest_first(prompts)
    while waiting:
        batches.append(of_similar_length(waiting[:size], LENGTH))
        waiting = waiting[len(batches[-1]) :]
    return batches


def fed_over_needed(batches: Sequence[Sequence[Prompt]]) -> float:
    lengths = [[len(prompt.prefix_ids) + LENGTH for prompt in batch] for batch in batches]
    return sum(len(each) * max(each) for each in lengths) / sum(map(sum, lengths))


def rows() -> Iterator[Row]:
    for task, files in FILES.items():
        names = {key: f"{name}.jsonl.gz" for key, name in files.items()}
        grid = {"recipe": "llada-base", "models": ["modernbert-base"], "tasks": [task]}
        local = {key: str(real_data(name)) for key, name in names.items() if has_real_data(name)}
        try:
            with prepared(grid | local) as study:
                prompts = study.prompts.prompts
        except UserError as error:
            yield Row(f"Rows fed over rows needed, `{task}`", str(error), "not measured")
            continue
        for size in BATCH_SIZES:
            ours, plain = as_in_a_job(prompts, size), [prompts[n : n + size] for n in range(0, len(prompts), size)]
            work = f"Rows fed over rows needed, `{task}`, batches of up to {size}"
            measured = f"{len(ours)} batches, against {fed_over_needed(plain):.2f} in {len(plain)} in the file's order"
            yield Row(work, measured, f"{fed_over_needed(ours):.2f}")
