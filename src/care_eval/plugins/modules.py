"""Making Python import the local modules that a plug-in's fingerprint covers, and no look-alikes."""

import sys
from contextlib import suppress
from importlib import invalidate_caches
from importlib.util import cache_from_source
from pathlib import Path

from care_eval.study.fingerprints import sha256
from care_eval.study.plugins.classes import distribution_names
from care_eval.study.plugins.imports import local_modules

#: What each name has meant since a plug-in last claimed it.
_claimed: dict[str, tuple[Path, str]] = {}
_folders: list[str] = []


class OwnModules:
    def __init__(self, file: Path, installed_as: str | None) -> None:
        self._folder = None if installed_as else str(file.parent)
        found = local_modules(file, installed=distribution_names(installed_as) if installed_as else ())
        found |= {file: installed_as} if installed_as else {}
        self._modules = {name: (path, sha256(path)) for path, name in found.items() if name}
        self.files = {str(path) for path in found}
        for path in found:
            # Python's bytecode cache misses an edit of the same size within the same second.
            with suppress(OSError):
                Path(cache_from_source(str(path))).unlink()
        invalidate_caches()

    def claim(self) -> None:
        """Two plug-ins in one process may each have a `utils`, and one may be edited between two studies."""
        if self._folder is not None and (_folders[:1] != [self._folder] or self._folder not in sys.path):
            _folders[:] = dict.fromkeys([self._folder, *_folders])
            places = [place for place, entry in enumerate(sys.path) if entry in _folders]
            sys.path.insert(min(places, default=len(sys.path)), self._folder)
            sys.path[:] = dict.fromkeys(sys.path)
        if any(_claimed.get(name, meant) != meant for name, meant in self._modules.items()):
            # All of them, since each may hold on to another.
            for name in self._modules:
                sys.modules.pop(name, None)
        _claimed.update(self._modules)
