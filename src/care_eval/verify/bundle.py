"""Writing submission.json, and beside it a folder with the part of the store that backs it."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from care_eval.errors import UserError
from care_eval.stages.record import record_study
from care_eval.stages.score.scored_shards import scored_shards
from care_eval.store.files import write_table, write_text
from care_eval.study.fingerprints import require_unchanged, sha256
from care_eval.study.keys import STAGE_VERSIONS, slug
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.planning.plan import StudyRecord
from care_eval.verify.archive import stored_files
from care_eval.verify.claims import claims_of
from care_eval.verify.submissions.config import ModelConfig
from care_eval.verify.submissions.document import Evidence, Submission
from care_eval.verify.submissions.evidence import CELLS

_MARKER = "README.txt"
# Of the files that a plug-in names: modules are copied, and weights are not.
_LARGEST_COPIED = 2**20
_README = """\
The evidence of a care-eval submission: raw samples, prompts, scores, and the readings behind the scores.
`care-eval bundle` replaces this folder whole. The prompts are excerpts of their corpus, and stay under its terms.
"""


def write_submission(layout: Layout, study: StudyRecord, declared: ModelConfig, file: Path) -> Submission:
    claims, store = claims_of(layout.store, study, declared), layout.store
    folder = file.with_name(f"{slug(file.stem)}_evidence")
    if folder.exists() and not ((folder / _MARKER).is_file() and (folder / _MARKER).read_bytes() == _README.encode()):
        raise UserError(f"{folder} exists, and no bundle wrote it. Move it, or give --into another name.")
    if store.root.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"The run's samples lie in {folder}, which a bundle replaces. Give --into another name.")
    copies = {f"store/{store.relative(path)}": path for path in stored_files(layout, study)}
    copies |= dict(_plugins(store, study))

    file.parent.mkdir(parents=True, exist_ok=True)
    # Built aside, so that a failure leaves the last bundle as it was.
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".bundle-") as scratch:
        new = Path(scratch, "new")
        for name, source in copies.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, new / name)
        record_study(Layout(new), study)
        write_table(new / CELLS, pa.Table.from_pandas(claims.cells, preserve_index=False), {"table": "cells"})
        write_text(new / _MARKER, _README)
        evidence = Evidence(
            folder=folder.name,
            record=Layout(Path()).record(study.name, study.key).as_posix(),
            stage_versions=STAGE_VERSIONS,
            files={path.relative_to(new).as_posix(): sha256(path) for path in sorted(new.rglob("*")) if path.is_file()},
        )
        stated = {name: getattr(claims, name) for name in ("found", "contradictions", "badges", "results")}
        submission = Submission(kind="submission", format_version=1, declared=declared, evidence=evidence, **stated)
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        new.rename(folder)
        write_text(file, submission.model_dump_json(indent=1) + "\n")
    return submission


def _plugins(store: StorePaths, study: StudyRecord) -> Iterator[tuple[str, Path]]:
    """For whoever verifies to read. Nothing runs them from there unasked."""
    for scored in scored_shards(store, study):
        for plugin in scored.plugins:
            path = Path(str(plugin.source))
            require_unchanged(path, str(plugin.code or plugin.fingerprint), plugin.files)
            yield f"plugins/{plugin.fingerprint}/{slug(path.name)}", path
            for other in map(Path, plugin.files):
                if other.is_file() and other.is_relative_to(path.parent) and other.stat().st_size <= _LARGEST_COPIED:
                    parts = map(slug, other.relative_to(path.parent).parts)
                    yield "/".join(["plugins", str(plugin.fingerprint), *parts]), other
