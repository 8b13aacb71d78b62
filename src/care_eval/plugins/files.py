"""Importing a plug-in file, and reporting its faults as its own."""

import importlib.util
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

from care_eval.errors import UserError, is_out_of_memory
from care_eval.plugins.classes import distribution_names
from care_eval.plugins.imports import local_modules
from care_eval.plugins.modules import OwnModules, drop_bytecode, forget
from care_eval.plugins.named_files import named_files
from care_eval.plugins.noted_reads import Plugin
from care_eval.plugins.reads import Watch, are_unchanged, read_by_module
from care_eval.study.fingerprints import sha256
from care_eval.study.layout import pipeline_folder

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
