"""Unpacking a zip that may have come from anyone."""

import shutil
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

from care_eval.errors import UserError
from care_eval.records.files import MAX_ZIP_MEMBERS, TooLarge, unpacking_limit, unpacks_too_far
from care_eval.records.parquet import unpacked_bytes
from care_eval.study.layout import stays_inside


def unpack_zip(file: Path, folder: Path, required: Collection[str] = ()) -> list[str]:
    """The names of the files that it wrote into the empty `folder`. A link becomes a plain file."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            names = [member.filename for member in members]
            if lacking := sorted({*required} - {*names}):
                raise UserError(f"{file} is no care-eval archive: it lacks {' and '.join(lacking)}.")
            _require_harmless(file, members, shutil.disk_usage(folder).free)
            archive.extractall(folder, members)
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise UserError(f"Cannot unpack {file}: {error}. Get it anew.") from None
    _require_small_tables(file, [folder / name for name in names if name.endswith(".parquet")])
    return names


def _require_harmless(file: Path, members: list[zipfile.ZipInfo], free_bytes: int) -> None:
    for member in members:
        if not stays_inside(member.filename):
            raise UserError(f"{file} names {member.filename!r}, which lies outside it. Do not use it.")
        # zipfile unpacks the other methods without a bound on memory.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UserError(f"{file} packs {member.filename!r} by an unusual method. Zip it with deflate.")
    size = sum(member.file_size for member in members)
    if len(members) > MAX_ZIP_MEMBERS:
        raise TooLarge(f"{file} passes the limit of {MAX_ZIP_MEMBERS:,} files. Archive a smaller study.")
    if size > unpacking_limit(file):
        raise unpacks_too_far(file)
    if size > free_bytes:
        raise UserError(f"{file} unpacks to {size / 1e9:.1f} GB, for which the disk has no room. Free some space.")


def _require_small_tables(file: Path, tables: list[Path]) -> None:
    """A stored table is read whole, and is packed itself."""
    room = unpacking_limit(file)
    for table in tables:
        try:
            room -= unpacked_bytes(table)
        except TooLarge:
            raise unpacks_too_far(file) from None
        except UserError:
            # Damage is reported by the checksums.
            continue
        if room < 0:
            raise unpacks_too_far(file)
