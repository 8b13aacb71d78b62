"""Watching which files a plug-in's code opens, through Python's audit events."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from traceback import walk_stack
from typing import Any

from care_eval.errors import UserError
from care_eval.store.files import is_stamped, write_json
from care_eval.store.ownership import remove
from care_eval.study.layout import PACKAGE, StorePaths, pipeline_folder
from care_eval.study.plugins.named_files import is_covered, is_of_the_system
from care_eval.study.plugins.reads import ABSENT, Read, Reads, digest_now

#: Changes whenever a file does.
Stamp = tuple[int, ...]
_CACHES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "TRITON_CACHE_DIR", "XDG_CACHE_HOME")
_OF_LIBRARIES = ("site-packages", "dist-packages", ".dist-info", ".egg-info")

#: What each local module has read. It keeps that for the next plug-in which imports it.
read_by_module: dict[str, dict[Path, Stamp]] = defaultdict(dict)
_stores: list[StorePaths | None] = [None]
_watching: list["Watch"] = []
_thread = threading.local()


@contextmanager
def noting_reads(store: StorePaths | None) -> Iterator[None]:
    """Plug-ins that are loaded within this note what they read in the store, if there is one."""
    _stores.append(store and StorePaths(store.root.resolve()))
    try:
        yield
    finally:
        _stores.pop()


def stamp_of(file: Path) -> Stamp:
    with suppress(OSError):
        stat = file.stat()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return ()


def are_unchanged(stamps: dict[Path, Stamp]) -> bool:
    return all(stamp_of(file) == stamp for file, stamp in stamps.items())


class Watch:
    def __init__(
        self, file: Path, name: str, fingerprint: str, covered: Iterable[str], modules: Iterable[Path]
    ) -> None:
        self._file, self._modules = file, set(map(str, modules))
        self._covered = [str(file), *covered, *self._modules]
        self._reads = Reads(store, name, fingerprint, file) if (store := _stores[-1]) else None
        if self._reads:
            self._reads.folder.mkdir(parents=True, exist_ok=True)
        places = [sys.prefix, sys.base_prefix, PACKAGE, pipeline_folder() / "scripts", *map(os.environ.get, _CACHES)]
        roots = (Path(place).resolve() for place in places if place)
        self._foreign = [root for root in roots if not file.is_relative_to(root)]
        self._written: set[Path] = set()
        self._errors: list[Exception] = []
        #: What it has read.
        self.stamps: dict[Path, Stamp] = {}
        #: The files of the plug-in's other classes, for as long as importing it may read them.
        self.ignored: list[Path] = []
        _install()

    @contextmanager
    def in_force(self) -> Iterator[None]:
        _watching.append(self)
        try:
            yield
        finally:
            _watching.pop()
        # Raised only now, or the plug-in could catch it and go on.
        if self._errors:
            raise self._errors[0]

    def see(self, file: Path, writes: bool) -> None:
        if getattr(_thread, "is_busy", False):
            return
        _thread.is_busy = True
        try:
            if self._is_users(file) and not file.is_dir():
                (self._see_write if writes else self._see_read)(file)
        except (OSError, UserError) as error:
            # The plug-in finds out for itself that it cannot read a file.
            if getattr(error, "filename", None) != str(file):
                self._errors.append(error)
        finally:
            _thread.is_busy = False

    def _is_users(self, file: Path) -> bool:
        """As against a library's, the system's, or a cache's."""
        is_beside = file.is_relative_to(self._file.parent)
        parts = file.relative_to(self._file.parent).parts if is_beside else file.parts
        if any(part.startswith((".", "torchinductor_")) or part.endswith(_OF_LIBRARIES) for part in parts):
            return False
        return not any(map(file.is_relative_to, self._foreign)) and (is_beside or not is_of_the_system(file))

    def _see_read(self, file: Path) -> None:
        if not file.is_relative_to(self._file.parent) and (file in self._written or not file.is_file()):
            return
        stamp = stamp_of(file)
        for module in self._modules & {frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe())}:
            read_by_module[module][file] = stamp
        if self.stamps.get(file) == stamp or is_covered(file.resolve(), self.ignored):
            return
        self.stamps[file] = stamp
        if self._reads is None or is_covered(file.resolve(), self._covered) or str(file) in self._covered:
            return
        if (noted := self._reads.of(file)) is None:
            self._note(self._reads, file, digest_now(file))
        elif noted.digest is not None and noted.digest != digest_now(file):
            raise UserError(
                f"{file}, which {self._file.name} reads, has changed since this study was planned. "
                "Restore it, or start the run anew."
            )

    def _see_write(self, file: Path) -> None:
        is_first = file not in self._written
        self._written.add(file)
        was_read = self.stamps.pop(file, None) is not None
        for stamps in read_by_module.values():
            stamps.pop(file, None)
        if self._reads is None or not (is_first or was_read):
            return
        if (noted := self._reads.of(file)) and noted.digest == ABSENT:
            remove(self._reads.entry(file), is_stamped)
        elif noted and noted.digest:
            self._note(self._reads, file, None)
        # Planning would take a file that the code names for one that it reads.
        sources = (Path(source).read_bytes() for source in (str(self._file), *self._modules))
        if is_first and any(os.fsencode(file.name) in source for source in sources):
            write_json(self._reads.written_mark(file), {})

    def _note(self, reads: Reads, file: Path, digest: str | None) -> None:
        write_json(reads.entry(file), Read(reads.name_of(file), digest, file in self._written)._asdict())


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.rename") or not _watching:
        return
    given = arguments[0] if event == "open" else arguments[1]
    if not isinstance(given, str | bytes | os.PathLike):
        return
    # With symbolic links kept, since one may come to lead elsewhere.
    name = os.path.abspath(os.fsdecode(given))  # noqa: PTH100
    writes = event == "os.rename" or bool(arguments[2] & (os.O_WRONLY | os.O_CREAT))
    if "__pycache__" in name:
        with suppress(ValueError):
            if not writes:
                _watching[-1].see(Path(source_from_cache(name)), writes)
    elif "\0" not in name:
        _watching[-1].see(Path(name), writes)


@cache
def _install() -> None:
    """safetensors opens its files outside Python, which sends no event."""
    import safetensors

    sys.addaudithook(_audit)
    native: Any = safetensors.safe_open

    def safe_open(filename: Any, *arguments: Any, **options: Any) -> Any:
        _audit("open", (filename, "r", os.O_RDONLY))
        return native(filename, *arguments, **options)

    for name, module in list(sys.modules.items()):
        if name.startswith(("safetensors", "transformers", "peft")) and vars(module).get("safe_open") is native:
            vars(module)["safe_open"] = safe_open
