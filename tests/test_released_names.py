"""released_names.json has each public name of the releases, with its parameters; `=` marks one with a default."""

import inspect
import json
import subprocess
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

from care_eval.moved import MOVED

RELEASED = json.loads(Path(__file__).with_name("released_names.json").read_text())


def calls(parameters):
    """The fewest and the most arguments that it took, by position and by name."""
    before, _, after = (part.split() for part in parameters.partition("*"))
    for required in (True, False):
        by_place, by_name = ([n.rstrip("=") for n in names if not (required and "=" in n)] for names in (before, after))
        yield by_place, dict.fromkeys(by_name)
        if "*" not in parameters or by_name:
            yield [], dict.fromkeys(by_place + by_name)


@pytest.mark.parametrize("module", RELEASED)
def test_a_released_module_has_its_names_and_they_take_the_same_calls(module):
    for name, parameters in RELEASED[module].items():
        found = reduce(getattr, name.split("."), import_module(module))
        for by_place, by_name in calls(parameters) if parameters is not None else ():
            signature = inspect.signature(found)
            only_by_place = any(each.kind == each.POSITIONAL_ONLY for each in signature.parameters.values())
            if by_place or not only_by_place:
                bound = signature.bind(*by_place, **by_name).arguments
                assert all(bound.get(value, value) == value for value in by_place), name


def test_an_old_module_is_the_new_one():
    for old, new in MOVED.items():
        if ":" not in old:
            assert import_module(f"care_eval.{old}") is import_module(f"care_eval.{new}")


def test_a_moved_module_still_runs_as_a_program():
    printed = subprocess.check_output([sys.executable, "-m", "care_eval.submissions.document"])
    assert "results" in json.loads(printed)["properties"]
