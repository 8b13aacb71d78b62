"""ParallelBench's tables and figure."""

from care_eval.deferred import deferred_imports
from care_eval.protocols.parallelbench.names import PB_TASKS
from care_eval.study.declarations.product import Product, Shown
from care_eval.study.requirements import Design, unless

with deferred_imports():
    from care_eval.protocols.parallelbench import speed_quality, tables


def parallelbench(design: Design) -> str | None:
    return unless(any(cell.prompts.corpus.task in PB_TASKS for cell in design.work), "a task of ParallelBench")


PRODUCTS = (
    Product(
        "table",
        "parallelbench",
        "ParallelBench's scores and speeds, by task and setting",
        parallelbench,
        "Scores are percentages. tokens_per_step is the mean over items of max_tokens over the counted passes.",
        make=tables.parallelbench_table,
        shown=Shown(
            "method k steps alg_threshold alg_factor block_length temperature alg_temp seed",
            "score score_strict nfe tokens_per_step notes",
            sections="edition n_samples max_tokens",
            listed="task edition? method k? steps? alg_threshold? alg_factor? block_length? temperature? alg_temp? "
            "seed? score score_strict nfe tokens_per_step",
            percent=True,
            legend="Scores are percentages.",
            prepare=tables.in_our_terms,
        ),
    ),
    Product(
        "table",
        "pbx",
        "the most tokens per step at which each method reaches a mean score of 90, 80, 70 and 60",
        parallelbench,
        "Each has a 95% bootstrap interval over items, in which never reaching the level counts as 0. AUP is "
        "d3LLM's accuracy under parallelism, over the canvas's tokens per pass. It is weighted by y_max, the best "
        "score of any row with the same tasks, so adding a method can lower the others'.",
        make=tables.pbx_table,
        shown=Shown(
            "method block_length temperature alg_temp",
            "PB90 PB80 PB70 PB60 AUP notes",
            sections="edition tasks",
            listed="model edition? method block_length? temperature? alg_temp? tasks PB90 PB80 PB70 PB60 AUP y_max",
            legend="AUP is d3LLM's accuracy under parallelism.",
            prepare=tables.in_our_terms,
        ),
        summarize=tables.summarize,
    ),
    Product(
        "printout",
        "pb_means",
        "each setting's mean score and speed",
        shown=Shown(listed="unmasking setting tasks speed score", percent=True),
    ),
    Product(
        "figure",
        "speed_quality",
        "ParallelBench's mean score against tokens per step",
        parallelbench,
        "Bars are one standard error over items.",
        make=speed_quality.page,
    ),
)
