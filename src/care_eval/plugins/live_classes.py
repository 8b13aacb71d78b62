"""A class of the caller's process, as in a notebook, becomes a plug-in file, and from there on is like any other."""

import ast
import copyreg
import dataclasses
import dis
import hashlib
import inspect
import math
import subprocess
import sys
import tempfile
from abc import ABCMeta
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import safetensors.torch
import torch

from care_eval import extensions
from care_eval.errors import UserError
from care_eval.plugins.classes import ONLY_A_PARENT
from care_eval.plugins.imports import local_modules
from care_eval.plugins.live_source import Definition, definition_of, nested
from care_eval.store.ownership import atomic
from care_eval.study.keys import digest

_REBUILT = """
def _rebuilt(make, arguments, state=None, items=None, pairs=None):
    made = make(*arguments)
    if state is not None:
        made.__setstate__(state) if hasattr(made, "__setstate__") else vars(made).update(state)
    for item in items or ():
        made.append(item)
    for key, item in pairs or ():
        made[key] = item
    return made"""
_TO_A_MODULE = "Define it in a Python file, and import it from there"


def save_class(own: type, folder: Path) -> Path:
    """Each version has a folder of its own, so that a study's file stays as it is when the class is defined anew."""
    if not _plugin_kinds(own):
        raise UserError(f"{own.__name__} is no plug-in. Give a subclass of one of care_eval's, such as UnmaskingOrder.")
    try:
        module = _LiveModule(own)
    except _Unwritable as error:
        raise UserError(f"{own.__name__} {error}.") from None
    name = Path(f"class_{own.__name__}.py")
    files = {name: module.source.encode(), **dict(_modules_of_session(module.source))}
    if module.tensors:
        files[Path(module.tensor_file)] = safetensors.torch.save(module.tensors)
    folder /= digest({file.as_posix(): hashlib.sha256(content).hexdigest() for file, content in files.items()})
    for path, content in ((folder / file, content) for file, content in files.items()):
        if not path.is_file() or path.read_bytes() != content:
            # A file that is there has been edited, and is set aside.
            with atomic(path, lambda _: False) as temporary:
                temporary.write_bytes(content)
    return folder / name


def _modules_of_session(source: str) -> Iterator[tuple[Path, bytes]]:
    """The modules that only this process can import, such as those beside a notebook, with their places in a copy."""
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "plug-in.py")).write_text(source, encoding="utf-8")
        modules = {path: name for path, name in local_modules(file).items() if name}
    if not modules:
        return
    command = [sys.executable, "-P", "-c", "import sys; print(*sys.path, sep='\\n')"]
    of_jobs = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    only_here = {Path(entry).resolve() for entry in sys.path} - {Path(entry).resolve() for entry in of_jobs}
    for path, name in modules.items():
        root = path.resolve().parents[name.count(".") + (path.name == "__init__.py")]
        if root in only_here:
            yield path.resolve().relative_to(root), path.read_bytes()


class _Unwritable(Exception):
    """Its text goes on from the name of the class."""


class _LiveModule:
    """Writes a class that is in memory as the source of a module, with all that it uses, as it is now."""

    def __init__(self, own: type) -> None:
        self._own, self._statements = own, ["from __future__ import annotations"]
        self._bound: dict[str, Any] = {}
        #: The names that functions need only once they are called, which may be after their class's definition.
        self._needed: list[tuple[str, Any]] = []
        #: They go in a safetensors file beside the module, which `tensor_file` names.
        self.tensors: dict[str, torch.Tensor] = {}
        self.tensor_file = f"{own.__name__}.safetensors"
        self._bind(own.__name__, own)
        for name, value in self._needed:
            self._bind(name, value)
        imports = [each for each in self._statements if each.startswith(("import ", "from "))]
        others = [each for each in self._statements if each not in imports]
        self.source = "\n\n".join(["\n".join(imports), *others]) + "\n"

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                raise _Unwritable(f"uses two different things that are called {name}. Rename one")
            return
        self._bound[name] = value
        try:
            self._add(self._statement(name, value))
        except (TypeError, RecursionError) as error:
            advice = "Have the class make it itself"
            raise _Unwritable(f"uses {name}, which cannot be saved for a job ({error}). {advice}") from None

    def _add(self, statement: str) -> None:
        if statement not in self._statements:
            self._statements.append(statement)

    def _statement(self, name: str, value: Any) -> str:
        if isinstance(value, ModuleType):
            return f"import {value.__name__}" + ("" if name == value.__name__ else f" as {name}")
        if module := self._home_of(value):
            return f"from {module} import {value.__name__}" + ("" if name == value.__name__ else f" as {name}")
        return self._class(name, value) if isinstance(value, type) else self._assignment(name, value)

    def _home_of(self, value: Any) -> str | None:
        """The module from which a job can import it, unless that is the class's own."""
        module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
        if not isinstance(name, str) or module in ("__main__", self._own.__module__):
            return None
        if module == extensions.__name__ and name[0] != "_":
            return "care_eval"
        return module if getattr(sys.modules.get(str(module)), name, None) is value else None

    def _class(self, name: str, kind: type) -> str:
        if type(kind) not in (type, ABCMeta) or dataclasses.is_dataclass(kind) or issubclass(kind, tuple):
            raise _Unwritable(f"needs {kind.__name__}, a class whose methods Python made. {_TO_A_MODULE}")
        parents, kinds = [each for each in kind.__bases__ if each is not object], _plugin_kinds(kind)
        # Planning looks into no library's class, so it must be told the kind.
        parents += [each for each in kinds if each not in parents and all(map(self._home_of, parents))]
        head = f"class {name}({', '.join(map(self._expression, parents))}):"
        body = [f"{ONLY_A_PARENT} = True"] if kinds and kind is not self._own else []
        for key, value in vars(kind).items():
            if key != "_abc_impl" and (not key.startswith("__") or _function_in(value)):
                body.append(self._assignment(key, value))
        tree = ast.parse(f"{head} pass")
        tree.body[0].body = [ast.parse(each).body[0] for each in body or ["pass"]]  # type: ignore[attr-defined]
        return ast.unparse(tree)

    def _assignment(self, name: str, value: Any) -> str:
        if self._home_of(value) or not (function := _function_in(value)):
            return f"{name} = {self._expression(value)}"
        node = self._definition(function)
        if isinstance(node, ast.Lambda) and value is function:
            return f"{name} = {ast.unparse(node)}"
        if isinstance(node, ast.Lambda) or not (value is function or node.decorator_list):
            raise _Unwritable(f"uses {name}, which wraps a function. Write the wrapper as a decorator")
        node.name, node.decorator_list = name, [] if value is function else node.decorator_list
        for each in (each for decorator in node.decorator_list for each in ast.walk(decorator)):
            if isinstance(each, ast.Name) and each.id in function.__globals__:
                self._bind(each.id, function.__globals__[each.id])
        return ast.unparse(node)

    def _definition(self, function: FunctionType) -> Definition:
        if (node := definition_of(function.__code__)) is None:
            lost = f"the source of {function.__qualname__}, which Python has not kept, or which was edited after it ran"
            raise _Unwritable(f"needs {lost}. {_TO_A_MODULE}")
        given = function.__kwdefaults__ or {}
        node.args.defaults = [self._node(each) for each in function.__defaults__ or ()]
        node.args.kw_defaults = [self._node(given[a.arg]) if a.arg in given else None for a in node.args.kwonlyargs]
        outer = dict(_outer_names(function))
        self._needed += outer.items()
        for each in ast.walk(node):
            match each:
                case ast.Nonlocal(names=names) if outer.keys() & names:
                    raise _Unwritable(f"changes {names[0]}, a variable of the function round it. Keep it on `self`")
                case ast.Constant(value=str(text)):
                    _refuse_relative_file(text)
                case ast.Attribute(value=ast.Name(id=name), attr=part) if isinstance(outer.get(name), ModuleType):
                    # Importing a package need not import its parts.
                    inner = getattr(outer[name], part, None)
                    if isinstance(inner, ModuleType) and inner.__name__ == f"{outer[name].__name__}.{part}":
                        self._add(f"import {inner.__name__}")
        return node

    def _node(self, value: Any) -> ast.expr:
        return ast.parse(self._expression(value), mode="eval").body

    def _expression(self, value: Any) -> str:
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        kind = type(value)
        if kind is str:
            _refuse_relative_file(value)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, complex, str, bytes):
            return repr(value)
        if kind in (list, tuple):
            items = "".join(f"{self._expression(each)}, " for each in value)
            return f"[{items}]" if kind is list else f"({items})"
        if kind in (set, frozenset):
            return f"{kind.__name__}([{', '.join(sorted(map(self._expression, value)))}])"
        if kind is dict:
            return "{" + ", ".join(f"{self._expression(k)}: {self._expression(v)}" for k, v in value.items()) + "}"
        if kind in (np.ndarray, torch.Tensor, torch.nn.Parameter):
            return self._array(value)
        if isinstance(value, type | ModuleType) or self._home_of(value) or _function_in(value):
            return self._name_for(value)
        return self._reduced(value)

    def _name_for(self, value: Any) -> str:
        name = value.__name__.replace(".", "_")
        name = name if name.isidentifier() else "_function"
        while self._bound.get(name, value) is not value:
            name += "_"
        self._bind(name, value)
        return name

    def _array(self, value: Any) -> str:
        tensor, key = torch.tensor(value) if isinstance(value, np.ndarray) else value, f"_{len(self.tensors)}"
        self.tensors[key] = tensor.detach().cpu().contiguous().clone()
        self._add("import safetensors.torch")
        self._add(f"_tensors = safetensors.torch.load_file({self.tensor_file!r})")
        if isinstance(value, np.ndarray):
            return f"_tensors[{key!r}].numpy()"
        read = f"_tensors[{key!r}].to({tensor.device.type!r})"
        return read if type(value) is torch.Tensor else f"{self._name_for(type(value))}({read}, {value.requires_grad})"

    def _reduced(self, value: Any) -> str:
        """Any other object is written as pickle would make it, but in source that a verifier can read."""
        if isinstance(value, torch.dtype):
            return f"{self._name_for(torch)}.{str(value).removeprefix('torch.')}"
        reduce = copyreg.dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(2)
        if isinstance(parts, str):
            raise TypeError(f"{parts} cannot be imported")
        self._add(_REBUILT.strip())
        listed = (list(part) if isinstance(part, Iterator) else part for part in parts)
        return f"_rebuilt({', '.join(map(self._expression, listed))})"


def _plugin_kinds(kind: type) -> list[type]:
    """Those of its ancestors that care-eval offers to be extended."""
    return [each for each in kind.__mro__[1:] if each.__module__ == extensions.__name__ and each.__name__[0] != "_"]


def _function_in(value: Any) -> FunctionType | None:
    """A function itself, or the one that decorators made this of."""
    if isinstance(value, property):
        value = None if value.fset else value.fget
    if isinstance(value, cached_property):
        value = value.func
    value = None if inspect.ismethod(value) else inspect.unwrap(value)
    return value if isinstance(value, FunctionType) else None


def _outer_names(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals that it reads, and the variables of the functions round it."""
    for step in (step for code in nested(function.__code__) for step in dis.get_instructions(code)):
        is_global = step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__
        if is_global and not step.argval.startswith(("@", "__")):
            yield step.argval, function.__globals__[step.argval]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            if name != "__class__":
                yield name, cell.cell_contents


def _refuse_relative_file(text: str) -> None:
    with suppress(OSError, ValueError):
        if text and not (path := Path(text)).is_absolute() and (path.is_file() or (path / "config.json").is_file()):
            raise _Unwritable(f"names {text!r}, but its jobs run in another folder. Write {str(path.resolve())!r}")
