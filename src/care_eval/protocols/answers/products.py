"""A table for each answer task."""

from care_eval.protocols.answers.questions import AnswerTask
from care_eval.report.products import HOLM, SIZE
from care_eval.study.declarations.product import Product, Shown
from care_eval.study.planning import requirements as needs
from care_eval.study.tasks import TASKS

_ITEMS = f"The standard error and the test are over items. The gap is none minus the strategy. {HOLM} {SIZE}"

PRODUCTS = tuple(
    Product(
        "table",
        task.name,
        task.title or f"The scores on {task.name}",
        needs.task(task.name),
        f"{task.caption} {_ITEMS}".lstrip(),
        make="protocols.answers.tables:downstream_table",
        inputs=("name", "cells"),
        shown=Shown(
            f"unmask_temp level strategy nfe status? score± {task.shown} gap se p_holm verdict size? more_samples?"
        ),
    )
    for task in TASKS.values()
    if isinstance(task, AnswerTask)
)
