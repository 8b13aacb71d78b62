"""Digests of local corpora, checkpoints and plug-ins, which stand where a hub revision would."""

import ast
import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from care_eval.errors import UserError
from care_eval.study.keys import digest, slug

#: Names a second folder of remembered digests, for compute nodes that cannot read the user's own.
SHARED_MEMO_VARIABLE = "CARE_EVAL_FINGERPRINTS"
_REMEMBERED_FROM_BYTES = 16 * 2**20
_CHECKPOINT_SUFFIXES = {".json", ".safetensors", ".bin", ".txt", ".model", ".jinja", ".py", ".pt", ".pth", ".ckpt"}
# A trainer's bookkeeping does not change what the model writes.
_TRAINING_FILES = ("trainer_state", "training_args", "optimizer", "scheduler", "rng_state")
# These fields of a syntax tree say only how something was written.
_SPELLING = ("kind", "type_comment")
_SCORING = ("QuestionTask", "SampleMetric")
_GENERATING = ("RemaskingSampler", "RemaskingStrategy", "UnmaskingOrder", "Sampler")
# A merged study's files are said to lie here, where there is nothing, so that none is read or run unless it is given.
_ELSEWHERE = "/elsewhere/"


def fingerprint(path: Path) -> str:
    """A digest of a file, of a checkpoint folder, or of all that `FOLDER/**` holds, wherever it lies."""
    return _fingerprint(path, _file_digest)


def code_fingerprint(file: Path, others: Sequence[str]) -> str:
    """A digest of a plug-in and the files that it depends on. Python files count by their code, and not their bytes."""
    return digest("code", [_fingerprint(Path(path), _code_or_file_digest) for path in (str(file), *others)])


def fingerprint_of(file: Path, class_name: str, files: tuple[str, ...], without: str = "") -> str:
    """As `code_fingerprint`, but of one class of the file, and not of its method `without`."""
    others = code_fingerprint(Path(files[0]), files[1:]) if files else ""
    return digest(class_name, code_digest(file.read_bytes(), class_name, without), others)


def content_digest(file: Path) -> str:
    """A digest of one file that a plug-in reads, as `code_fingerprint` would count it."""
    return _code_or_file_digest(file)[:16]


def _fingerprint(path: Path, of_file: Callable[[Path], str]) -> str:
    try:
        if path.name == "**":
            inside = (file for file in path.parent.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
            return digest({file.relative_to(path.parent).as_posix(): of_file(file) for file in inside})
        if not path.is_dir():
            return of_file(path)[:16]
        files = [
            file
            for file in sorted(path.iterdir())
            if file.suffix in _CHECKPOINT_SUFFIXES and not file.name.startswith(_TRAINING_FILES) and file.is_file()
        ]
        return digest({file.name: of_file(file) for file in files})
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror}. Check the path.") from None


def combined(own: str, others: Sequence[str]) -> str:
    """The fingerprint of a file together with those of the files that it depends on."""
    return digest(own, list(others)) if others else own


def require_unchanged(path: Path, expected: str, others: Sequence[str] = ()) -> None:
    if path.suffix == ".py" and code_fingerprint(path, others) == expected:
        return
    if combined(fingerprint(path), [fingerprint(Path(other)) for other in others]) != expected:
        raise changed_since_planning(f"{path}, or a file that it uses," if others else str(path))


def changed_since_planning(what: str) -> UserError:
    return UserError(f"{what} has changed since this study was planned. Restore it, or start the run anew.")


def _code_or_file_digest(path: Path) -> str:
    of_code = code_digest(path.read_bytes()) if path.suffix == ".py" else None
    return of_code or _file_digest(path)


def _file_digest(path: Path) -> str:
    """Large files are read once per version, or every dry run would read 16 GB of weights."""
    stat = path.stat()
    if stat.st_size < _REMEMBERED_FROM_BYTES:
        return sha256(path)
    version = digest(str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    folders = os.environ.get(SHARED_MEMO_VARIABLE), str(user_cache_path("care-eval") / "fingerprints")
    memos = {memo: _remembered(memo) for memo in (Path(folder, version) for folder in folders if folder)}
    value = next(filter(None, memos.values()), None) or sha256(path)
    for memo in (memo for memo, remembered in memos.items() if remembered is None):
        with contextlib.suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(value)
    return value


def _remembered(memo: Path) -> str | None:
    with contextlib.suppress(OSError):
        if re.fullmatch(r"[0-9a-f]{64}", text := memo.read_text(errors="replace")):
            return text
    return None


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=1024)
def code_digest(source: bytes, own: str = "", without: str = "") -> str | None:
    """A digest of `part_of` the source, blind to comments, docstrings and layout. None if it is no valid Python."""
    try:
        return digest(_plain(part_of(source, own, without), docstrings=b"__doc__" in source or b"getdoc" in source))
    except (SyntaxError, ValueError, RecursionError):
        return None


def part_of(source: bytes, own: str = "", without: str = "") -> ast.Module:
    """What a file's models and strategies depend on, or else its class `own`, without a method of that name.

    So a new metric or a mended scorer leaves the fingerprint of what generates as it was.
    """
    tree = ast.parse(source)
    apart = {*_SCORING, *_GENERATING} if own else set(_SCORING)
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    for node in classes:
        if any(ast.unparse(base).rpartition(".")[2] in apart for base in node.bases):
            apart.add(node.name)
    gone: list[ast.AST] = [node for node in classes if node.name in apart - {own}]
    for node in (node for node in classes if node.name == own):
        methods = [each for each in node.body if getattr(each, "name", None) == without]
        if without not in _names(each for each in node.body if each not in methods):
            node.body = [each for each in node.body if each not in methods]
            gone += methods
    # A class stays after all if what stays uses it.
    while needed := [node for node in gone if node in classes and node.name in _names_kept(tree, gone)]:
        gone = [node for node in gone if node not in needed]
    while gone and (spare := _only_for(gone, tree)):
        gone += spare
    for line in (node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)):
        line.names = [alias for alias in line.names if alias not in gone]
    tree.body = [node for node in tree.body if node not in gone and getattr(node, "names", None) != []]
    return tree


def _only_for(gone: list[ast.AST], tree: ast.Module) -> list[ast.AST]:
    """The imports, plain functions and constants that nothing uses but what is gone."""
    bound: dict[ast.AST, str] = {}
    for node in tree.body:
        match node:
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                bound |= {alias: alias.asname or alias.name.partition(".")[0] for alias in aliases}
            case ast.FunctionDef(name=name, decorator_list=[]) | ast.Assign(targets=[ast.Name(id=name)]):
                bound[node] = name
    spare = _names(gone) - _names_kept(tree, gone)
    return [node for node, name in bound.items() if name in spare and node not in gone]


def _names_kept(tree: ast.Module, gone: list[ast.AST]) -> set[str]:
    return _names(node for node in tree.body if node not in gone)


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    """The names and attributes that these nodes read."""
    read = (inner for node in nodes for inner in ast.walk(node) if not isinstance(getattr(inner, "ctx", 0), ast.Store))
    return {getattr(node, "id", "") or getattr(node, "attr", "") for node in read} - {""}


def _plain(node: Any, docstrings: bool) -> Any:
    """The tree as JSON values. `ast.dump` changes between Pythons, whose new fields are empty for older syntax."""
    if isinstance(node, list):
        return [_plain(item, docstrings) for item in node if docstrings or not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = {name: value for name, value in ast.iter_fields(node) if name not in _SPELLING and value not in (None, [])}
    if isinstance(node, ast.JoinedStr):
        # Some Pythons leave empty pieces in an f-string.
        fields["values"] = [piece for piece in node.values if not isinstance(piece, ast.Constant) or piece.value]
    return type(node).__name__, {name: _plain(value, docstrings) for name, value in fields.items()}


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def absolute(path: str) -> str:
    if "\0" in path:
        raise UserError(f"{path!r} holds a null character. In YAML, write a path with backslashes in single quotes.")
    return str(Path(os.path.expanduser(path)).resolve())  # noqa: PTH111 - pathlib's raises for an unknown user


def elsewhere(path: object, fingerprint: object) -> str:
    """The name stays, since tables show it."""
    name = Path(str(path)).name
    return f"{_ELSEWHERE}{slug(str(fingerprint))}/{name if name.strip('.') else slug(name)}"


def is_elsewhere(path: object) -> bool:
    return str(path).startswith(_ELSEWHERE)
