"""Importing a plug-in file, and reporting its faults as its own."""

import importlib.util
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from care_eval.errors import UserError, is_out_of_memory
from care_eval.plugins.modules import OwnModules


@dataclass(frozen=True)
class PluginFile:
    path: Path
    class_name: str
    #: Filled by `load_class`.
    _own: list[OwnModules] = field(default_factory=list, init=False, compare=False, repr=False)

    def load_class(self, module: str | None = None) -> Any:
        """With its own folder as the working directory. An installed plug-in is imported as `module`."""
        self._own[:] = [OwnModules(self.path, module)]
        with self.blame("its file"), chdir(self.path.parent):
            return getattr(self._import() if module is None else importlib.import_module(module), self.class_name)

    def fault(self, what: str) -> UserError:
        return UserError(f"{self.class_name} in {self.path} {what}.")

    @contextmanager
    def blame(self, part: str) -> Iterator[None]:
        """Reports an exception in the user's code with the line of theirs that it came from."""
        for modules in self._own:
            modules.claim()
        try:
            yield
        except Exception as error:
            if is_out_of_memory(error) and part in ("step", "select", "select_batch"):
                raise
            frames, line = traceback.extract_tb(error.__traceback__)[::-1], ""
            if last := next((frame for frame in frames if frame.filename == str(self.path)), None):
                line = f", line {last.lineno}"
            elif last := next((frame for frame in frames for own in self._own if frame.filename in own.files), None):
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

    def fault(self, what: str) -> UserError:
        return UserError(f"{self.class_name} {what}.")

    @contextmanager
    def blame(self, part: str) -> Iterator[None]:
        yield
