"""Importing a plug-in with the local modules that its fingerprint covers, and reporting its faults as its own.

The modules beside a plug-in are in `sys.modules` only while its code runs. One that is named like a library never is:
it gets another name, to which only the plug-in's own imports lead.
"""

import builtins
import importlib
import math
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from copy import deepcopy
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import cache_from_source, module_from_spec, spec_from_file_location
from numbers import Real
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from care_eval.errors import UserError, is_out_of_memory
from care_eval.plugins.classes import distribution_names
from care_eval.plugins.imports import is_library, local_modules, modules_beside, search_folders
from care_eval.plugins.named_files import named_files
from care_eval.plugins.watch import Watch, are_unchanged, read_by_module
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.fingerprints import changed_since_planning, fingerprint_of, sha256
from care_eval.study.layout import pipeline_folder
from care_eval.study.specs import AnyCode, PluginCode

_RENAMED = "beside_plugin__"
# The readers of these send no audit event, so each file that a built name could mean counts.
_OPENED_OUTSIDE_PYTHON = (".parquet", ".arrow", ".feather", ".h5", ".hdf5", ".onnx", ".gguf", ".model", ".sqlite")


class _Afresh(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Python's bytecode cache misses an edit of the same size within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)


class _OwnModules:
    """The modules of one folder of plug-ins. While they are in force, this is the first finder that Python asks."""

    def __init__(self) -> None:
        self._folders: list[str] = []
        #: The folder of each top-level module, by the name that it is imported under.
        self._places: dict[str, Path] = {}
        #: The libraries that have a namesake in the folders.
        self._libraries: set[str] = set()
        #: The files whose imports lead to the renamed modules.
        self._importers: set[str] = set()
        #: The modules that this has found, and those of them that wait here while it is not in force.
        self._names: set[str] = set()
        self._imported: dict[str, ModuleType] = {}

    def add(self, file: Path, modules: dict[Path, str]) -> None:
        """`modules` are the file's local ones."""
        folders = search_folders(file, modules)
        self._folders = list(dict.fromkeys([*self._folders, *map(str, folders)]))
        self._importers |= {str(file), *map(str, modules)}
        # Every module there is offered, since a pickle or a computed name may ask for any.
        for folder in folders:
            names = {path.stem for path in folder.glob("*.py")}
            with suppress(OSError):
                names.update(path.parent.name for path in folder.glob("*/__init__.py"))
            for name in names:
                if not name.isidentifier() or name == "__main__":
                    continue
                if is_library(name):
                    self._libraries.add(name)
                else:
                    self._places.setdefault(name, folder)
        for name, folder in modules_beside(file, modules).items():
            self._places[_RENAMED + name if is_library(name) else name] = folder

    @contextmanager
    def in_force(self) -> Iterator[None]:
        if self in sys.meta_path:
            yield
            return
        has_rivals = not self._places.keys().isdisjoint(sys.modules.keys())
        rivals = [name for name in list(sys.modules) if name.partition(".")[0] in self._places] if has_rivals else []
        others, path = {name: sys.modules.pop(name) for name in rivals}, list(sys.path)
        importers = builtins.__import__, importlib.import_module
        sys.modules.update(self._imported)
        sys.meta_path.insert(0, self)
        # Compiled modules and new processes look on the path.
        sys.path += self._folders
        if any(name.startswith(_RENAMED) for name in self._places):
            builtins.__import__, importlib.import_module = self._renaming(importers[0]), self._renaming(importers[1])
        try:
            yield
        finally:
            builtins.__import__, importlib.import_module = importers
            sys.meta_path.remove(self)
            self._imported = {name: sys.modules.pop(name) for name in self._names if name in sys.modules}
            sys.modules.update(others)
            # What a library has added for itself stays.
            sys.path[:] = path + [entry for entry in sys.path if entry not in path and not self._is_own(entry)]

    def _is_own(self, entry: str) -> bool:
        return entry in self._folders or str(Path(entry).resolve()) in self._folders

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self._libraries:
            # The plug-in's folder can stand first on the path: it may put it there, or be the working directory.
            return PathFinder.find_spec(name, [entry for entry in sys.path if not self._is_own(entry)])
        if (folder := self._places.get(name.partition(".")[0])) is None:
            return None
        found = PathFinder.find_spec(name if path else name.removeprefix(_RENAMED), path or [str(folder)])
        if found is None:
            return None
        self._names.add(name)
        if found.origin is None:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = list(found.submodule_search_locations or ())
            return spec
        if isinstance(found.loader, SourceFileLoader):
            return spec_from_file_location(name, found.origin, loader=_Afresh(name, found.origin))
        return found

    def _renaming(self, importer: Callable[..., Any]) -> Callable[..., Any]:
        def renaming(name: str, *arguments: Any, **options: Any) -> Any:
            is_relative = options.get("level") or any(arguments[3:])
            is_own = sys._getframe(1).f_code.co_filename in self._importers
            if is_own and not is_relative and _RENAMED + name.partition(".")[0] in self._places:
                name = _RENAMED + name
            return importer(name, *arguments, **options)

        return renaming


#: The digest that each local module had when a plug-in was last loaded with it.
_digests: dict[Path, str] = {}
_by_folder: dict[Path, _OwnModules] = {}


class UsersClass:
    """A class of the caller's own process, as in a notebook, whose exceptions reach the caller as they are."""

    def __init__(self, name: str) -> None:
        self._name = name

    def fault(self, what: str) -> UserError:
        return UserError(f"{self._name} {what}.")

    @contextmanager
    def blame(self, part: str) -> Iterator[None]:
        yield

    def instance(self, kind: Any, fixed: Iterable[str]) -> Any:
        """The `fixed` attributes are read from the class, so the instance may not change them."""
        with self.blame("__init__"):
            instance = kind()
        for name in fixed:
            if getattr(instance, name) != getattr(kind, name):
                raise self.fault(f"sets {name} in __init__, where it cannot be a setting. Move it to the class body")
        return instance


class PluginFile(UsersClass):
    """All of a plug-in's code runs within `running`, where it has its own modules and its reads are noted."""

    def __init__(self, plugin: AnyCode) -> None:
        self.path, self._class_name = Path(str(plugin.source)), str(plugin.class_name)
        super().__init__(f"{self._class_name} in {self.path}")
        self._installed_as = plugin.module if isinstance(plugin, StrategyPlugin) else None
        # A job starts there, and our scripts have such names as `jobs`.
        with suppress(ValueError):
            sys.path.remove(str(pipeline_folder() / "scripts"))
        # A task of lm-eval has its code in the files that its YAML names.
        is_python, listed = self.path.suffix == ".py", list(map(Path, plugin.files))
        sources = [self.path] if is_python else [file for file in listed if file.suffix == ".py"]
        installed = distribution_names(self._installed_as)
        by_source = {source: local_modules(source, listed, installed) for source in sources}
        self._modules = {path: name for found in by_source.values() for path, name in found.items()}
        if self._installed_as:
            self._modules[self.path] = self._installed_as
        elif not is_python:
            self._modules |= dict.fromkeys(sources, "")
        _renew_changed(self._modules)
        self._own = _by_folder.setdefault(self.path.parent, _OwnModules())
        if not self._installed_as:
            for source, modules in by_source.items():
                self._own.add(source, modules)
        self._watch = Watch(plugin, self._modules)

    def load_class(self, without: str = "", settings: Iterable[object] = ()) -> Any:
        """Imports the file, in its own folder. `without` is a method whose files do not count."""
        named = named_files(self.path, self._modules, self._class_name, without)
        own = named_files(self.path, (), self._class_name, without).certain
        self._watch.ignored = [file for file in named_files(self.path, self._modules).certain if file not in own]
        possible = [*named.possible, *(self.path.parent / str(value) for value in settings)]
        unseen = [file for file in possible if file.suffix in _OPENED_OUTSIDE_PYTHON]
        with self.blame("its file"), chdir(self.path.parent):
            # A module that is imported already will not read its files again.
            for file in [*unseen, *(file for module in self._modules for file in read_by_module[str(module)])]:
                self._watch.see(file, writes=False)
            module = self._import()
            self._watch.ignored = []
            return getattr(module, self._class_name)

    @property
    def is_current(self) -> bool:
        """Whether all that it has read is still as it was."""
        return are_unchanged(self._watch.stamps)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._watch.in_force(), self._own.in_force():
            yield

    @contextmanager
    def blame(self, part: str) -> Iterator[None]:
        """Runs the user's code, and reports an exception with the line of theirs that it came from."""
        with self.running():
            try:
                yield
            except Exception as error:
                if is_out_of_memory(error) and part in ("step", "select", "select_batch", "decode"):
                    # The job tries again with a smaller batch.
                    raise
                place = part + self._line_of(error)
                if isinstance(error, BdbQuit):
                    advice = "A study's jobs have no terminal: to debug, use `care-eval trace`"
                    raise self.fault(f"stopped at a debugger in {place}. {advice}") from error
                raise self.fault(f"failed in {place}: {type(error).__name__}: {error}") from error

    def _line_of(self, error: Exception) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        if own := [frame for frame in frames if frame.filename == str(self.path)]:
            return f", line {own[-1].lineno}"
        if local := [frame for frame in frames if Path(frame.filename) in self._modules]:
            return f", line {local[-1].lineno} of {Path(local[-1].filename).name}"
        return ""

    def _import(self) -> ModuleType:
        if self._installed_as:
            return importlib.import_module(self._installed_as)
        name = f"care_eval_plugin_{self.path.stem}"
        loader = _Afresh(name, str(self.path))
        spec = spec_from_file_location(name, self.path, loader=loader)
        if spec is None or self.path.suffix != ".py":
            raise ImportError("its name must end in .py")
        module = sys.modules[name] = module_from_spec(spec)
        loader.exec_module(module)
        return module


def _renew_changed(modules: dict[Path, str]) -> None:
    """A module, or a file that it has read, may be edited between two studies of one process."""
    digests = {path: sha256(path) for path in modules}
    is_edited = any(_digests.get(path, digest) != digest for path, digest in digests.items())
    if is_edited or not all(are_unchanged(read_by_module[str(path)]) for path in modules):
        # All of them are imported anew, since each may hold on to another.
        _by_folder.clear()
        for path, name in modules.items():
            read_by_module[str(path)].clear()
            if getattr(sys.modules.get(name), "__file__", None) == str(path):
                del sys.modules[name]
    _digests.update(digests)
    # Python itself imports those that do not lie beside the plug-in, and would trust their bytecode.
    for path in modules:
        with suppress(OSError):
            Path(cache_from_source(str(path))).unlink()
    importlib.invalidate_caches()


class LoadedPlugin:
    """A plug-in's task or metric, ready to be called."""

    def __init__(self, code: PluginCode, without: str = "") -> None:
        """`without` is the method that the fingerprint leaves out."""
        path, expected = Path(code.source), code.code or code.fingerprint
        if not path.is_file() or fingerprint_of(path, code.class_name, code.files, without) != expected:
            raise changed_since_planning(f"{code.class_name} in {path}, or a file that it uses,")
        self.file = PluginFile(code)
        self._instance = self.file.instance(self.file.load_class(without), fixed=())

    def call(self, method: str, *arguments: Any) -> Any:
        with self.file.blame(method):
            return getattr(self._instance, method)(*deepcopy(arguments))

    def numbers(self, method: str, calls: Iterable[tuple[Any, ...]], is_share: bool = False) -> list[float]:
        values = [self.call(method, *arguments) for arguments in calls]
        wanted = "a number from 0 to 1" if is_share else "a finite number"
        for value in values:
            is_number = isinstance(value, Real | np.bool_) and math.isfinite(value)
            if not is_number or (is_share and not 0 <= value <= 1):
                raise self.file.fault(f"must return {wanted} from {method}, not {value!r:.60}")
        return list(map(float, values))
