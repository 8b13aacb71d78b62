"""Parquet and JSON files that say how they were made."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from care_eval import __version__
from care_eval.errors import UserError
from care_eval.store.ownership import atomic

FORMAT_VERSION = 1
_PROVENANCE_KEY, _CHECKSUM_KEY = b"care_eval", b"care_eval_checksum"
_CHECKSUM_PREFIX = b"sha256:"
_NO_CHECKSUM = _CHECKSUM_PREFIX + b"0" * 64
_LIBRARIES = ("torch", "transformers", "tokenizers", "datasets", "mauve-text", "numpy", "scipy", "statsmodels")


class DamagedFile(UserError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"The stored file {path} is missing or damaged ({cause}). Run again to recompute it.")
        self.path, self.cause = path, cause


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with atomic(path, is_stamped) as temporary:
        temporary.write_bytes(json_bytes(content))


def json_bytes(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(_stamped(content), indent=1) + "\n").encode()


def is_stamped(path: Path) -> bool:
    """Whether it is a JSON file of care-eval's."""
    return bool(json_if_whole(path))


def json_if_whole(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged."""
    with suppress(DamagedFile):
        return read_json(path)
    return {}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError) as error:
        raise DamagedFile(path, error) from None
    return _supported(path, content)


def write_table(path: Path, table: pa.Table, provenance: Mapping[str, Any]) -> None:
    with atomic(path, is_whole) as temporary:
        temporary.write_bytes(table_bytes(table, provenance))


def table_bytes(table: pa.Table, provenance: Mapping[str, Any]) -> bytes:
    """The footer holds the provenance, and the SHA-256 that the file has with zeros in that digest's place."""
    sink, table = pa.BufferOutputStream(), table.replace_schema_metadata()
    with pq.ParquetWriter(sink, table.schema, compression="zstd") as writer:
        writer.write_table(table)
        stamp = json.dumps(_stamped(provenance), sort_keys=True)
        writer.add_key_value_metadata({_PROVENANCE_KEY: stamp, _CHECKSUM_KEY: _NO_CHECKSUM})
    content = sink.getvalue().to_pybytes()
    return _replace_last(content, _NO_CHECKSUM, _sha256(content))


def read_table(path: Path) -> tuple[pa.Table, dict[str, Any]]:
    """The rows and the provenance of a file in which no byte has changed."""
    file, provenance = _checked(path)
    # A worker thread that let go of the file's bytes while Python exits would abort the process.
    return file.read(use_threads=False), provenance


def read_if_whole(path: Path) -> tuple[pa.Table, dict[str, Any]] | None:
    with suppress(DamagedFile):
        return read_table(path)
    return None


def is_whole(path: Path) -> bool:
    with suppress(DamagedFile):
        _checked(path)
        return True
    return False


def _checked(path: Path) -> tuple[pq.ParquetFile, dict[str, Any]]:
    try:
        content = path.read_bytes()
    except FileNotFoundError as error:
        raise DamagedFile(path, error.strerror) from None
    try:
        file = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False)
        footer = file.metadata.metadata
        if _sha256(_replace_last(content, footer[_CHECKSUM_KEY], _NO_CHECKSUM)) != footer[_CHECKSUM_KEY]:
            raise ValueError("its checksum does not match")
        provenance = json.loads(footer[_PROVENANCE_KEY])
    except (OSError, pa.ArrowException, ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedFile(path, error) from None
    return file, _supported(path, provenance)


def _sha256(content: bytes) -> bytes:
    return _CHECKSUM_PREFIX + hashlib.sha256(content).hexdigest().encode()


def _replace_last(content: bytes, old: bytes, new: bytes) -> bytes:
    return new.join(content.rsplit(old, 1))


def _stamped(content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "libraries": library_versions(), **content}


def _supported(path: Path, content: Any) -> dict[str, Any]:
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise DamagedFile(path, "it has no format version")
    if content["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} has format {content['format_version']}, from a later care-eval. Upgrade.")
    return content


@cache
def library_versions() -> dict[str, str]:
    return {"care-eval": __version__, **{name: version(name) for name in _LIBRARIES}}
