"""Making Python import the local modules that a plug-in's fingerprint covers, and no look-alikes.

The modules beside a plug-in are in `sys.modules` only while its code runs. One that is named like a library never is:
it gets another name, to which only the plug-in's own imports lead.
"""

import builtins
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import cache_from_source, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from care_eval.plugins.imports import is_library, modules_beside, search_folders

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
