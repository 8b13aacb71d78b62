"""A plug-in's task or metric, loaded to be run."""

import math
from collections.abc import Iterable
from copy import deepcopy
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from care_eval.errors import UserError
from care_eval.plugins.files import PluginFile
from care_eval.plugins.scoring import fingerprint_of
from care_eval.study.specs import PluginCode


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
