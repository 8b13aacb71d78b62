"""Digests of local corpora, checkpoints and plug-ins, which stand where a hub revision would."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from platformdirs import user_cache_path

from care_eval.errors import UserError
from care_eval.study.code_digests import code_digest
from care_eval.study.keys import digest

#: Names a second folder of remembered digests, for compute nodes that cannot read the user's own.
SHARED_MEMO_VARIABLE = "CARE_EVAL_FINGERPRINTS"
_REMEMBERED_FROM_BYTES = 16 * 2**20
_CHECKPOINT_SUFFIXES = {".json", ".safetensors", ".bin", ".txt", ".model", ".jinja", ".py", ".pt", ".pth", ".ckpt"}
# A trainer's bookkeeping does not change what the model writes.
_TRAINING_FILES = ("trainer_state", "training_args", "optimizer", "scheduler", "rng_state")


def fingerprint(path: Path) -> str:
    """A digest of a file, of a checkpoint folder, or of all that `FOLDER/**` holds, wherever it lies."""
    return _fingerprint(path, _file_digest)


def code_fingerprint(file: Path, others: Sequence[str]) -> str:
    """Of a plug-in and the files that it depends on. Python files count by what they do, and not by their bytes."""
    return digest("code", [_fingerprint(Path(path), _code_or_file_digest) for path in (str(file), *others)])


def content_digest(file: Path) -> str:
    """Of one file that a plug-in reads, as `code_fingerprint` would count it."""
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
        what = f"{path}, or a file that it uses," if others else path
        raise UserError(f"{what} has changed since this study was planned. Restore it, or start the run anew.")


def _code_or_file_digest(path: Path) -> str:
    return (path.suffix == ".py" and code_digest(path.read_bytes())) or _file_digest(path)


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
