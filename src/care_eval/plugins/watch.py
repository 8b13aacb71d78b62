"""Watching which files a plug-in's code opens, through Python's audit events."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from functools import cache, wraps
from importlib.util import source_from_cache
from itertools import chain
from pathlib import Path
from traceback import walk_stack
from typing import Any

from care_eval.errors import UserError
from care_eval.plugins.named_files import is_covered, is_of_the_system
from care_eval.plugins.noted_reads import ABSENT, Read, Reads, digest_now, is_listing, pattern_of
from care_eval.store.files import is_stamped, write_json
from care_eval.store.ownership import remove
from care_eval.study.fingerprints import changed_since_planning
from care_eval.study.layout import PACKAGE, StorePaths, pipeline_folder
from care_eval.study.specs import AnyCode

#: It changes whenever its file does.
_Stamp = tuple[int, ...]
_CACHES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "TRITON_CACHE_DIR", "XDG_CACHE_HOME")
_OF_LIBRARIES = ("site-packages", "dist-packages", ".dist-info", ".egg-info")
#: These open a file outside Python, which sends no event. With the place of its argument, and whether they write it.
_NATIVE = (
    ("safetensors", "safe_open", 0, False),
    ("safetensors", "serialize_file", 1, True),
    ("pyarrow.parquet", "read_table", 0, False),
    ("pyarrow.parquet", "write_table", 1, True),
    ("torch", "save", 1, True),
    ("torch.jit", "load", 0, False),
)

#: What each local module has read. It keeps that for the next plug-in which imports it.
read_by_module: dict[str, dict[Path, _Stamp]] = defaultdict(dict)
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


def _stamp_of(file: Path) -> _Stamp:
    if is_listing(file):
        return (hash(digest_now(file)),)
    with suppress(OSError):
        stat = file.stat()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return ()


def are_unchanged(stamps: dict[Path, _Stamp]) -> bool:
    return all(_stamp_of(file) == stamp for file, stamp in stamps.items())


class Watch:
    """Sees what one plug-in opens, and notes in the store each file of the user's that its fingerprint lacks."""

    def __init__(self, plugin: AnyCode, modules: Iterable[Path]) -> None:
        self._file, self._modules = Path(str(plugin.source)), set(map(str, modules))
        self._covered = [str(self._file), *plugin.files, *self._modules]
        self._reads = None
        places = [sys.prefix, sys.base_prefix, PACKAGE, pipeline_folder() / "scripts", *map(os.environ.get, _CACHES)]
        if store := _stores[-1]:
            self._reads = Reads.of_plugin(store, plugin)
            self._reads.folder.mkdir(parents=True, exist_ok=True)
            # The store changes with every batch, and would give the plug-in another key in mid-run.
            places.append(store.root)
        roots = (Path(place).resolve() for place in places if place)
        self._foreign = [root for root in roots if not self._file.is_relative_to(root)]
        self._written: set[Path] = set()
        self._errors: list[Exception] = []
        #: The files that it has read, as they were then.
        self.stamps: dict[Path, _Stamp] = {}
        #: The files of the plug-in's other classes, for as long as importing it may read them.
        self.ignored: list[Path] = []
        _listen()

    @contextmanager
    def in_force(self) -> Iterator[None]:
        for module, function, place, writes in _NATIVE:
            if module in sys.modules:
                _report_calls(module, function, place, writes)
        _watching.append(self)
        try:
            yield
        finally:
            _watching.pop()
        # An error is raised only now, or the plug-in could catch it and go on.
        if self._errors:
            raise self._errors[0]

    def see(self, file: Path, writes: bool) -> None:
        # Noting a file opens others.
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

    def see_listing(self, listing: Path) -> None:
        """It counts if the plug-in's own code lists, unless a run or any new file in its folder would change it."""
        frames = (frame for frame, _ in walk_stack(sys._getframe(2)))
        caller = next(each for each in frames if not each.f_globals.get("__name__", "").startswith(("glob", "pathlib")))
        if caller.f_code.co_filename not in {str(self._file), *self._modules}:
            return
        listing = Path(os.path.abspath(listing))  # noqa: PTH100
        others = [*self._written, *([self._reads.entry(listing)] if self._reads else [])]
        if listing != self._file.parent / "*" and not any(fnmatch(str(each), pattern_of(listing)) for each in others):
            self.see(listing, writes=False)

    def _is_users(self, file: Path) -> bool:
        """Whether the file is the user's, and not a library's, the system's or a cache's."""
        is_beside = file.is_relative_to(self._file.parent)
        parts = file.relative_to(self._file.parent).parts if is_beside else file.parts
        if any(part.startswith((".", "torchinductor_")) or part.endswith(_OF_LIBRARIES) for part in parts):
            return False
        return not any(map(file.is_relative_to, self._foreign)) and (is_beside or not is_of_the_system(file))

    def _see_read(self, file: Path) -> None:
        is_there = file.is_file() or is_listing(file)
        if not file.is_relative_to(self._file.parent) and (file in self._written or not is_there):
            return
        stamp = _stamp_of(file)
        for module in self._modules & {frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe())}:
            read_by_module[module][file] = stamp
        if self.stamps.get(file) == stamp or is_covered(file.resolve(), self.ignored):
            return
        self.stamps[file] = stamp
        if self._reads is None or is_covered(file.resolve(), self._covered) or str(file) in self._covered:
            return
        if (noted := self._reads.of(file)) is None:
            self._note(self._reads, file, self._reads.digest_now(file))
        elif noted.digest is not None and noted.digest != self._reads.digest_now(file):
            if file not in self._written:
                raise changed_since_planning(f"{file}, which {self._file.name} reads,")
            self._note(self._reads, file, None)

    def _see_write(self, file: Path) -> None:
        """What the plug-in writes no longer counts as read, and nor does a listing that has it."""
        is_first = file not in self._written
        self._written.add(file)
        for listing in [each for each in self.stamps if is_listing(each) and fnmatch(str(file), pattern_of(each))]:
            if listing != file:
                self._see_write(listing)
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
    if not _watching:
        return
    match event, arguments:
        case "open", (path, _, flags):
            _see(path, bool(flags & (os.O_WRONLY | os.O_CREAT)))
        case "os.rename", (_, path, *_):
            _see(path, writes=True)
        case "glob.glob/2", (str() as pattern, _, root, _) if "*" in pattern:
            _watching[-1].see_listing(Path(root or "", pattern))
        case "pathlib.Path.glob" | "pathlib.Path.rglob", (folder, pattern):
            _watching[-1].see_listing(folder / ("**" if event.endswith("rglob") else "") / pattern)
        case "os.listdir", (str() | Path() as folder,):
            _watching[-1].see_listing(Path(folder, "*"))


def _see(given: object, writes: bool) -> None:
    if not _watching or not isinstance(given, str | bytes | os.PathLike):
        return
    # Symbolic links are kept, since one may come to lead elsewhere.
    name = os.path.abspath(os.fsdecode(given))  # noqa: PTH100
    if "__pycache__" in name:
        # Reading bytecode stands for reading its source.
        with suppress(ValueError):
            if not writes:
                _watching[-1].see(Path(source_from_cache(name)), writes)
    elif "\0" not in name:
        _watching[-1].see(Path(name), writes)


@cache
def _listen() -> None:
    import safetensors  # noqa: F401 - a plug-in may import it only later

    sys.addaudithook(_audit)


@cache
def _report_calls(module: str, function: str, place: int, writes: bool) -> None:
    """Wraps one of the `_NATIVE` functions, also in the libraries that have imported it by name."""
    native = getattr(sys.modules[module], function)

    @wraps(native, updated=())
    def reporting(*arguments: Any, **options: Any) -> Any:
        named = (options[name] for name in ("f", "filename", "source", "where") if name in options)
        _see(next(chain(arguments[place:], named), None), writes)
        return native(*arguments, **options)

    for name, each in list(sys.modules.items()):
        is_user = name == module or name.startswith(("safetensors", "transformers", "peft"))
        if is_user and vars(each).get(function) is native:
            vars(each)[function] = reporting
