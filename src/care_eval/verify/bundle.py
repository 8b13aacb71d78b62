"""Writing submission.json, and beside it a folder with the part of the store that backs it."""

import sys
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa

from care_eval.errors import UserError
from care_eval.planning.record import StudyRecord
from care_eval.plugins.noted_reads import Reads
from care_eval.stages.listings import scored_shards
from care_eval.store.files import write_json, write_table
from care_eval.store.ownership import Ledger, refuse_unless
from care_eval.study.fingerprints import require_unchanged, sha256
from care_eval.study.keys import STAGE_VERSIONS, slug
from care_eval.study.layout import Layout, StorePaths
from care_eval.verify.anonymity import Anonymiser
from care_eval.verify.archive import INSIDE, copied_with, stored_files
from care_eval.verify.claims import claims_of
from care_eval.verify.submissions.document import Evidence, ModelConfig, Submission
from care_eval.verify.submissions.entries import CELLS

_MARKER = "README.txt"
_README = """\
The evidence of a care-eval submission: raw samples, prompts, scores, and the readings behind the scores.
`care-eval bundle` replaces this folder whole. The prompts are excerpts of their corpus, and stay under its terms.
"""


def write_submission(layout: Layout, study: StudyRecord, declared: ModelConfig, file: Path) -> Submission:
    claims, store = claims_of(layout.store, study, declared), layout.store
    folder = file.with_name(f"{slug(file.stem)}_evidence")
    refuse_unless(_is_evidence, folder, "exists, and no bundle wrote it. Move it, or give --into another name.")
    if store.root.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"The run's samples lie in {folder}, which a bundle replaces. Give --into another name.")
    hide, record = Anonymiser(), INSIDE.record(study.name, study.key).as_posix()
    plugins = {name: path.read_bytes() for name, path in _plugins(store, study)}
    stored = ((f"store/{name}", own) for name, own in hide.store(store, stored_files(layout, study)))
    file.parent.mkdir(parents=True, exist_ok=True)
    # Built aside, so that a failure leaves the last bundle as it was.
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".bundle-") as scratch:
        new = Path(scratch, "new")
        for name, content in chain(stored, plugins.items()):
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_bytes(content)
        given = declared.model_dump(mode="json", by_alias=True, exclude_unset=True)
        declared = ModelConfig.model_validate(hide.value(given))
        for remains in hide.what_remains(plugins):
            print(f"The submission is not anonymous: {remains}.", file=sys.stderr)
        write_json(new / record, {"study": hide.value(study.model_dump(mode="json"))})
        write_table(new / CELLS, pa.Table.from_pandas(claims.cells, preserve_index=False), {"table": "cells"})
        (new / _MARKER).write_text(_README, encoding="utf-8")
        evidence = Evidence(
            folder=folder.name,
            record=record,
            stage_versions=STAGE_VERSIONS,
            files={path.relative_to(new).as_posix(): sha256(path) for path in sorted(new.rglob("*")) if path.is_file()},
        )
        stated = {name: getattr(claims, name) for name in ("found", "contradictions", "badges", "results")}
        submission = Submission(kind="submission", format_version=1, declared=declared, evidence=evidence, **stated)
        document = Path(scratch, "submission.json")
        document.write_text(submission.model_dump_json(indent=1) + "\n", encoding="utf-8")
        Ledger.within(folder).put({folder: new, file: document})
    return submission


def _is_evidence(folder: Path) -> bool:
    return (folder / _MARKER).is_file() and (folder / _MARKER).read_bytes() == _README.encode()


def _plugins(store: StorePaths, study: StudyRecord) -> Iterator[tuple[str, Path]]:
    """For whoever verifies to read. Nothing runs them from there unasked."""
    for scored in scored_shards(store, study):
        for plugin in scored.plugins:
            path = Path(str(plugin.source))
            require_unchanged(path, str(plugin.code or plugin.fingerprint), plugin.files)
            yield f"plugins/{plugin.fingerprint}/{slug(path.name)}", path
            for other in copied_with(path, [*plugin.files, *Reads.of_plugin(store, plugin).beside()]):
                yield "/".join(["plugins", str(plugin.fingerprint), *map(slug, other.parts)]), path.parent / other
