"""A table for each answer task."""

from functools import partial
from typing import Any

from care_eval.protocols.answers.questions import AnswerTask
from care_eval.report.products import HOLM
from care_eval.study import requirements as needs
from care_eval.study.declarations.product import Product, Shown
from care_eval.study.tasks import TASKS

_ITEMS = f"The standard error and the test are over items. The gap is none minus the strategy. {HOLM}"
_SCORE = "unmask_temp level strategy nfe status? score±"


def _table(task: str, cells: Any) -> Any:
    from care_eval.protocols.answers.tables import downstream_table

    return downstream_table(task, cells)


PRODUCTS = tuple(
    Product(
        "table",
        task.name,
        task.title or task.summary,
        needs.task(task.name),
        f"{task.caption} {_ITEMS}".strip(),
        make=partial(_table, task.name),
        shown=Shown(f"{_SCORE} {task.shown or ' '.join(task.further)} gap se p_holm verdict"),
    )
    for task in TASKS.values()
    if isinstance(task, AnswerTask)
)
