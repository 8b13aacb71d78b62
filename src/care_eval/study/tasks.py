"""The tasks that the protocols declare."""

from care_eval.study.declarations import declared
from care_eval.study.declarations.task import Task

TASKS = {task.name: task for task in declared(Task)}
#: The names that stand for several tasks.
BUNDLES = {
    bundle: tuple(name for name in TASKS if bundle in TASKS[name].bundles)
    for task in TASKS.values()
    for bundle in task.bundles
}
if len(TASKS) < len(declared(Task)):
    raise ValueError(f"Two tasks are called {next(t.name for t in declared(Task) if TASKS[t.name] is not t)}.")
