"""Parquet files, measured before their values are written out."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from care_eval.errors import UserError
from care_eval.records.files import (
    MAX_ROW_CHARACTERS,
    is_gzipped,
    open_bytes,
    too_long,
    unpacking_limit,
    unpacks_too_far,
)
from care_eval.records.record import Record, as_record

_ROWS_PER_BATCH, _BYTES_PER_VALUE, _PAGE_HEADER_BYTES = 128, 8, 2**14
_STREAMING = {"buffer_size": 2**20, "pre_buffer": False}


def parquet_records(path: Path) -> Iterator[Record]:
    done = 0
    for batch in _batches(path):
        for part in _within_row_limit(path, batch, done):
            try:
                rows = part.to_pylist()
            except (ValueError, OverflowError) as error:
                raise UserError(f"Cannot read {path} from row {done + 1} on: {error}. Write it anew.") from None
            for number, row in enumerate(rows, start=done + 1):
                yield as_record(f"{path}, row {number}", row)
            done += len(rows)


def unpacked_bytes(path: Path) -> int:
    """What a whole Parquet file would take in memory; an error if that passes the limit."""
    return sum(map(_size, _batches(path)))


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    with open_bytes(path) as file, ExitStack() as stack:
        if is_gzipped(path):
            # Parquet is read back and forth, and gzip can only begin again.
            packed, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(packed, file)
        try:
            footer, room = pq.read_metadata(file), unpacking_limit(path)
            columns, groups = range(footer.num_columns), map(footer.row_group, range(footer.num_row_groups))
            chunks = [[group.column(column) for column in columns] for group in groups]
            if sum(max(c.total_uncompressed_size, _BYTES_PER_VALUE * c.num_values) for c in chain(*chunks)) > room:
                raise unpacks_too_far(path)
            for number, group in enumerate(chunks):
                # A text that many rows repeat is stored once, and stays so until its rows have been measured.
                repeated = [chunk.path_in_schema for chunk in group if _holds_only_indices(chunk)]
                reader = pq.ParquetFile(file, metadata=footer, read_dictionary=repeated, **_STREAMING)
                for batch in reader.iter_batches(_ROWS_PER_BATCH, [number], use_threads=False):
                    if (room := room - _size(batch)) < 0:
                        raise unpacks_too_far(path)
                    yield batch
        except (pa.ArrowException, UnicodeDecodeError) as error:
            raise OSError(str(error).rstrip(".")) from None


def _holds_only_indices(chunk: Any) -> bool:
    """A writer leaves its dictionary when values do not repeat. Arrow would then gather them all into one."""
    if not chunk.has_dictionary_page:
        return False
    pages = chunk.total_compressed_size - (chunk.data_page_offset - chunk.dictionary_page_offset)
    return bool(pages <= 4 * chunk.num_values + _PAGE_HEADER_BYTES)


def _within_row_limit(path: Path, batch: pa.RecordBatch, rows_before: int) -> Iterator[pa.RecordBatch]:
    if _size(batch) <= MAX_ROW_CHARACTERS:
        yield batch
        return
    for number in range(len(batch)):
        if _size(row := batch.slice(number, 1)) > MAX_ROW_CHARACTERS:
            raise too_long(path, f"row {rows_before + number + 1}")
        yield row


def _size(values: Any) -> int:
    """Counts bytes, with every repeat written out."""
    if isinstance(values, pa.RecordBatch):
        return sum(map(_size, values.columns))
    if isinstance(values, pa.DictionaryArray):
        return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)
    if isinstance(values, pa.StructArray):
        return sum(map(_size, values.flatten()))
    if isinstance(values, pa.MapArray):
        return _size(values.values)
    return _size(values.flatten()) if pa.types.is_nested(values.type) else int(values.nbytes)
