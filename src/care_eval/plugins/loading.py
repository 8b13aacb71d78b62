"""Importing a plug-in file, and reporting its faults as its own."""

import builtins
import importlib
import importlib.util
import math
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from copy import deepcopy
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import cache_from_source, spec_from_file_location
from numbers import Real
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from care_eval.errors import UserError, is_out_of_memory
from care_eval.plugins.catalogue import fingerprint_of
from care_eval.plugins.classes import distribution_names
from care_eval.plugins.imports import is_library, local_modules, modules_beside, search_folders
from care_eval.plugins.named_files import named_files
from care_eval.plugins.noted_reads import Plugin
from care_eval.plugins.watch import Watch, are_unchanged, read_by_module
from care_eval.study.fingerprints import sha256
from care_eval.study.layout import pipeline_folder
from care_eval.study.specs import PluginCode

_RENAMED = "beside_plugin__"


class _Afresh(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Python's bytecode cache misses an edit of the same size within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)


class OwnModules:
    """Those of one folder of plug-ins."""

    def __init__(self) -> None:
        self._folders: list[str] = []
        #: The folder of each top-level module, by the name that it is imported under.
        self._places: dict[str, Path] = {}
        #: The libraries that have a namesake in the folders.
        self._libraries: set[str] = set()
        self._importers: set[str] = set()
        self._names: set[str] = set()
        self._imported: dict[str, ModuleType] = {}

    def add(self, file: Path, modules: dict[Path, str]) -> None:
        """`modules` are the file's local ones."""
        folders = search_folders(file, modules)
        self._folders = list(dict.fromkeys([*self._folders, *map(str, folders)]))
        self._importers |= {str(file), *map(str, modules)}
        # Also those that only a pickle or a computed name asks for.
        for folder in folders:
            for name in {*(path.stem for path in folder.glob("*.py")), *_packages_in(folder)}:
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
        # For compiled modules and new processes.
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
        found = (
            PathFinder.find_spec(name, path)
            if path
            else PathFinder.find_spec(name.removeprefix(_RENAMED), [str(folder)])
        )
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


def _packages_in(folder: Path) -> Iterator[str]:
    with suppress(OSError):
        yield from (path.parent.name for path in folder.glob("*/__init__.py"))


def forget(modules: dict[Path, str]) -> None:
    """So that modules from elsewhere, which the whole process shares, are imported anew."""
    for path, name in modules.items():
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            del sys.modules[name]


def drop_bytecode(modules: dict[Path, str]) -> None:
    for path in modules:
        with suppress(OSError):
            Path(cache_from_source(str(path))).unlink()
    importlib.invalidate_caches()


# Their readers send no audit event, so each file that a built name could mean counts.
_OPENED_OUTSIDE_PYTHON = (".parquet", ".arrow", ".feather", ".h5", ".hdf5", ".onnx", ".gguf", ".model", ".sqlite")

#: The digest that each local module had when a plug-in was last loaded with it.
_digests: dict[Path, str] = {}
_by_folder: dict[Path, OwnModules] = {}


class PluginFile:
    """All of a plug-in's code runs within `running`, where it has its own modules and its reads are noted."""

    def __init__(self, plugin: Plugin, module: str | None = None) -> None:
        """An installed plug-in is imported as `module`."""
        self.path, self.class_name, self._module = Path(str(plugin.source)), str(plugin.class_name), module
        # A job starts there, and our scripts have such names as `prompts`.
        with suppress(ValueError):
            sys.path.remove(str(pipeline_folder() / "scripts"))
        # A task of lm-eval has its code in the files that its YAML names.
        is_python = self.path.suffix == ".py"
        sources = [self.path] if is_python else [Path(file) for file in plugin.files if file.endswith(".py")]
        installed = distribution_names(module) if module else ()
        by_source = {source: local_modules(source, map(Path, plugin.files), installed) for source in sources}
        self._modules = {path: name for found in by_source.values() for path, name in found.items()}
        self._modules |= {self.path: module} if module else {path: "" for path in sources if not is_python}
        self._renew_changed_modules()
        self._own = _by_folder.setdefault(self.path.parent, OwnModules())
        for source in () if module else sources:
            self._own.add(source, by_source[source])
        self._watch = Watch(self.path, plugin.name, str(plugin.fingerprint), plugin.files, self._modules)

    def _renew_changed_modules(self) -> None:
        """A module, or a file that it has read, may be edited between two studies of one process."""
        digests = {path: sha256(path) for path in self._modules}
        edited = any(_digests.get(path, digest) != digest for path, digest in digests.items())
        if edited or not all(are_unchanged(read_by_module[str(path)]) for path in digests):
            # All of them, since each may hold on to another.
            forget(self._modules)
            _by_folder.clear()
            for path in digests:
                read_by_module[str(path)].clear()
        _digests.update(digests)
        drop_bytecode(self._modules)

    def load_class(self, without: str = "", settings: Iterable[object] = ()) -> Any:
        """With its own folder as the working directory. `without` is a method whose files do not count."""
        named = named_files(self.path, self._modules, self.class_name, without)
        own = named_files(self.path, (), self.class_name, without).certain
        self._watch.ignored = [file for file in named_files(self.path, self._modules).certain if file not in own]
        possible = [*named.possible, *(self.path.parent / str(value) for value in settings)]
        unseen = [file for file in possible if file.suffix in _OPENED_OUTSIDE_PYTHON]
        with self.blame("its file"), chdir(self.path.parent):
            # A module that is imported already will not read its files again.
            for file in [*unseen, *(file for module in self._modules for file in read_by_module[str(module)])]:
                self._watch.see(file, writes=False)
            module = self._import() if self._module is None else importlib.import_module(self._module)
            self._watch.ignored = []
            return getattr(module, self.class_name)

    @property
    def is_current(self) -> bool:
        """Whether all that it has read is still as it was."""
        return are_unchanged(self._watch.stamps)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._watch.in_force(), self._own.in_force():
            yield

    def fault(self, what: str) -> UserError:
        return UserError(f"{self.class_name} in {self.path} {what}.")

    @contextmanager
    def blame(self, part: str) -> Iterator[None]:
        """Reports an exception in the user's code with the line of theirs that it came from."""
        with self.running(), self._with_line(part):
            yield

    @contextmanager
    def _with_line(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if is_out_of_memory(error) and part in ("step", "select", "select_batch"):
                raise
            frames, line = traceback.extract_tb(error.__traceback__)[::-1], ""
            if last := next((frame for frame in frames if frame.filename == str(self.path)), None):
                line = f", line {last.lineno}"
            elif last := next((frame for frame in frames if Path(frame.filename) in self._modules), None):
                line = f", line {last.lineno} of {Path(last.filename).name}"
            if isinstance(error, BdbQuit):
                advice = "A study's jobs have no terminal: to debug, use `care-eval trace`"
                raise self.fault(f"stopped at a debugger in {part}{line}. {advice}") from error
            raise self.fault(f"failed in {part}{line}: {type(error).__name__}: {error}") from error

    def _import(self) -> Any:
        spec = importlib.util.spec_from_file_location(f"care_eval_plugin_{self.path.stem}", self.path)
        if spec is None or spec.loader is None:
            raise ImportError("its name must end in .py")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        # Compiled afresh: Python's bytecode cache misses an edit of the same size within the same second.
        exec(compile(self.path.read_bytes(), str(self.path), "exec"), vars(module))
        return module


class NoFile(PluginFile):
    """Of a class of the caller's own process, who should get its exceptions as they are."""

    def __init__(self, class_name: str) -> None:
        self.class_name = class_name

    def fault(self, what: str) -> UserError:
        return UserError(f"{self.class_name} {what}.")

    @contextmanager
    def blame(self, part: str) -> Iterator[None]:
        yield


class LoadedPlugin:
    def __init__(self, code: PluginCode, without: str = "") -> None:
        """`without` is the method that the fingerprint leaves out."""
        path, expected = Path(code.source), code.code or code.fingerprint
        if not path.is_file() or fingerprint_of(path, code.class_name, code.files, without) != expected:
            raise UserError(
                f"{code.class_name} in {path}, or a file that it uses, has changed since this study was planned. "
                "Restore it, or start the run anew."
            )
        self.file = PluginFile(code)
        made = self.file.load_class(without)
        with self.file.blame("__init__"):
            self._instance = made()

    def call(self, method: str, *arguments: Any) -> Any:
        with self.file.blame(method):
            return getattr(self._instance, method)(*deepcopy(arguments))

    def numbers(self, method: str, calls: Iterable[tuple[Any, ...]], is_share: bool = False) -> list[float]:
        values = [self.call(method, *arguments) for arguments in calls]
        wanted = "a number from 0 to 1" if is_share else "a finite number"
        for value in values:
            if (
                not isinstance(value, Real | np.bool_)
                or not math.isfinite(value)
                or (is_share and not 0 <= float(value) <= 1)
            ):
                raise self.file.fault(f"must return {wanted} from {method}, not {value!r:.60}")
        return list(map(float, values))
