"""The tables and the figure of tasks with answers."""

from care_eval.deferred import deferred_imports
from care_eval.protocols.answers.questions import AnswerTask
from care_eval.report.products import CONCLUDED, COUNTED, CURVES, HOLM, LESS_STRATEGY, SIZE
from care_eval.study import requirements as needs
from care_eval.study.declarations.metric import EACH_OWN
from care_eval.study.declarations.product import Product, Shown
from care_eval.study.tasks import TASKS

with deferred_imports():
    from care_eval.analysis.several_answers import pass_at_k_table
    from care_eval.protocols.answers import figures
    from care_eval.protocols.answers.tables import downstream_table, own_tasks_table, recipes_table
    from care_eval.report.curve_figures import metrics_vs_nfe


_ITEMS = f"The standard error and the test are over items. The gap is none minus the strategy. {HOLM} {SIZE}"


def _shown(further: str) -> Shown:
    return Shown(
        "strategy",
        f"score nfe flops {EACH_OWN}",
        "unmask_temp level",
        listed=f"unmask_temp level strategy {CONCLUDED} dial? nfe status? score {further} {EACH_OWN}? gap se p_holm "
        "verdict size? more_samples? across_templates?",
        signs=LESS_STRATEGY,
        legend=COUNTED,
    )


PRODUCTS = (
    *(
        Product(
            "table",
            task.name,
            task.title or f"The scores on {task.name}",
            needs.task(task.name),
            f"{task.caption} {_ITEMS}".lstrip(),
            make=downstream_table,
            marks_best=True,
            inputs=("name", "cells"),
            shown=_shown(task.shown),
        )
        for task in TASKS.values()
        if isinstance(task, AnswerTask)
    ),
    Product(
        "table",
        "own_tasks",
        "the scores on the tasks of plug-ins and of lm-eval",
        needs.named_task,
        f"For a task of lm-eval, score is its first metric of which more is better, under its first filter. {_ITEMS}",
        make=own_tasks_table,
        marks_best=True,
        shown=_shown("score_*? loss_*?"),
    ),
    Product(
        "table",
        "recipes",
        "our scores under published recipes, beside the published ones",
        needs.recipe,
        "score is ours, with Wilson's 95% interval over items. published is the source's own figure, which we did not "
        "measure. A recipe is met if the two lie within two standard errors.",
        make=recipes_table,
        inputs=("cells", "study"),
        shown=Shown(
            "task strategy steps unmask_temp",
            "nfe score published met notes",
            sections="recipe",
            listed="recipe strategy steps nfe score published gap_to_published met source",
            signs={"gap_to_published": "ours - published"},
            legend="The published score is its source's own. A recipe is met within two standard errors of it.",
        ),
    ),
    Product(
        "table",
        "pass_at_k",
        "what k answers to a question achieve, and what they cost",
        needs.several_answers,
        "Each seed gives one answer. pass_at_k is the chance that one of the k is right, and vote the accuracy of the "
        "commonest result, with ties split. Both are means over all subsets of k seeds, with errors over items. "
        "Programs have no vote.",
        make=pass_at_k_table,
        shown=Shown(
            "strategy",
            "pass_at_k vote nfe notes",
            "k",
            "unmask_temp level",
            listed="unmask_temp level strategy k nfe flops? pass_at_k vote?",
            legend="The vote is the accuracy of the commonest of the k results. NFE is that of all k.",
        ),
    ),
    Product(
        "figure",
        "pass_at_k",
        "pass@k and the accuracy of a vote, against the cost of k answers",
        needs.several_answers,
        "A line begins at one answer, and has a point for each doubling of k and for all seeds. Bars are one standard "
        "error over items.",
        make=figures.pass_at_k,
        inputs=("views", "pass_at_k"),
    ),
    Product(
        "figure",
        "metrics_vs_nfe",
        "each task's own metrics against counted passes",
        needs.marks_or_own_metrics,
        CURVES,
        make=metrics_vs_nfe,
        inputs=("cells", "errors_by_document"),
    ),
)
