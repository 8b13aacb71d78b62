"""The tasks that the protocols declare."""

import re
from dataclasses import replace

from care_eval.study.declarations import declared
from care_eval.study.declarations.task import Task

#: Begins the name of a plug-in's task, so that its cells can be read without its file.
OWN = "plugin:"
# A declaration whose name ends in a colon stands for every name that begins so.
_FAMILIES = {task.name: task for task in declared(Task) if task.name.endswith(":")}
_MEMBER = re.compile(r"(\w+:)\w[\w.+-]{0,99}", re.ASCII)


class _Tasks(dict[str, Task]):
    """Lists the tasks with names of their own, and also finds those of a family."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or bool((found := _MEMBER.fullmatch(str(name))) and found[1] in _FAMILIES)

    def __missing__(self, name: str) -> Task:
        if name not in self:
            raise KeyError(name)
        return replace(_FAMILIES[name.partition(":")[0] + ":"], name=name)


TASKS = _Tasks((task.name, task) for task in declared(Task) if task.name not in _FAMILIES)
#: The names that stand for several tasks.
BUNDLES = {
    bundle: tuple(name for name in TASKS if bundle in TASKS[name].bundles)
    for task in TASKS.values()
    for bundle in task.bundles
}
if twice := [task.name for task in declared(Task) if (TASKS | _FAMILIES)[task.name] is not task]:
    raise ValueError(f"Two tasks are called {twice[0]}.")
