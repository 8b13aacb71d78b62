"""One zip with all that a reviewer needs to check a study and rebuild its tables and figures."""

import hashlib
import json
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from importlib.metadata import distributions
from itertools import chain
from pathlib import Path

import yaml

from care_eval import __version__
from care_eval.errors import UserError
from care_eval.events import announce
from care_eval.planning.jobs import TABLE_SUFFIXES
from care_eval.planning.products import caption, figure_files
from care_eval.planning.record import StudyRecord
from care_eval.plugins.imports import local_modules
from care_eval.plugins.lm_eval_tasks import files_behind, is_harness_file
from care_eval.plugins.noted_reads import Reads
from care_eval.report.tables import as_html, readable_table
from care_eval.stages.listings import ScoredShard, require_whole, scored_shards
from care_eval.stages.record import read_record
from care_eval.stages.report.inputs import read_cells
from care_eval.store.files import FORMAT_VERSION
from care_eval.store.hub import Pin
from care_eval.store.manifests import read_manifest
from care_eval.store.ownership import Ledger, set_aside
from care_eval.study.config import Config
from care_eval.study.fingerprints import is_elsewhere, require_unchanged, sha256
from care_eval.study.keys import STAGE_VERSIONS, slug
from care_eval.study.layout import PACKAGE, Layout, StorePaths, caption_file, caption_files, pipeline_folder
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import AnyCode
from care_eval.verify.anonymity import Anonymiser

CHECKSUMS, CONTENTS = "SHA256SUMS", "archive.json"
#: It rises when a column of a table is computed otherwise. `format1.restated` has the columns that version 2 changed.
TABLES_VERSION = 2
#: An archive unpacks into the folders of `--outputs`.
INSIDE = Layout(Path())
_PIPELINE = ("Snakefile", "envs", "profiles", "scripts", "workflow")
# Among the files that a plug-in names, this size tells modules and settings from weights, which are not copied.
_LARGEST_COPIED = 2**20
_README = """\
The study {name}, as run by care-eval {version}.

tables/, figures/   the results; summary.txt has the means, and report.html shows it all in a browser
store/              prompts, samples, scores, and the likelihoods and features behind the scores
config.yaml         the study
requirements.txt    the lock file; installed.txt has the versions that were installed
code/               the code that made it; code/plugins has the study's own

Paths of the authors' machines are cut down to local/NAME.

The prompts are excerpts of their corpus or benchmark, and stay under its terms. ParallelBench's items have no licence.

To check every file, score and table, and draw the figures again, with no GPU and no network:

    care-eval verify archive.zip --outputs rebuilt

Without care-eval, but with the packages of requirements.txt, unpack this archive and run:

    PYTHONPATH=code python -m care_eval verify archive.zip --outputs rebuilt
"""


def write_archive(layout: Layout, record: Path, config: Config) -> None:
    """Zip a study's samples, scores, tables, figures, config, lock file, code and report, with checksums."""
    study = read_record(record)
    require_whole(layout.store, study, "archive")
    hide, checksums = Anonymiser(), {}
    plugins = {f"code/{name}": file.read_bytes() for name, file in _plugins(config, layout.store, study)}
    ledger, path = Ledger.of_study(layout, study.name), layout.archive(study.name)
    with ledger.replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, content in chain(_members(layout, record, config, hide), plugins.items()):
            checksums[name] = f"{hashlib.sha256(content).hexdigest()}  {name}\n"
            _add(archive, name, content)
        if (remains := hide.what_remains(plugins)) and not config.allow_named_archive:
            raise UserError(
                f"The archive would not be anonymous: {'; '.join(remains)}. "
                "Mend that, or set allow_named_archive: true."
            )
        _add(archive, CHECKSUMS, "".join(checksums[name] for name in sorted(checksums)).encode())
        # A snapshot cannot be taken again once its study has changed.
        if path.exists() and ledger.is_outdated(path):
            set_aside(path, "showed the study as it was")


def checksum_faults(folder: Path, names: list[str]) -> Iterator[str]:
    """Of an archive whose members, of these names, are unpacked in the folder."""
    lines = (folder / CHECKSUMS).read_text(encoding="utf-8", errors="replace").splitlines()
    listed = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
    present = set(names) - {CHECKSUMS}
    yield from (f"{name} is missing" for name in sorted(listed.keys() - present))
    yield from (f"{name} has no checksum" for name in sorted(present - listed.keys()))
    yield from (f"{name} is in the archive twice" for name, count in Counter(names).items() if count > 1)
    for name in sorted(present & listed.keys()):
        if sha256(folder / name) != listed[name]:
            yield f"{name} does not match its checksum"


def _members(layout: Layout, record: Path, config: Config, hide: Anonymiser) -> Iterator[tuple[str, bytes]]:
    """They come one at a time, to spare memory. The store comes first, and shows `hide` which folders to cut."""
    study = read_record(record)
    yield from anonymous_store(layout.store, study, hide)
    inside = INSIDE.record(study.name, study.key).as_posix()
    contents = {
        "format_version": FORMAT_VERSION,
        "kind": "archive",
        "care_eval": __version__,
        "stage_versions": STAGE_VERSIONS,
        "tables_version": TABLES_VERSION,
        "record": inside,
    }
    installed = sorted({f"{package.name}=={package.version}\n" for package in distributions()}, key=str.lower)
    settings = config.model_dump(mode="json", exclude_unset=True, exclude={"outputs", "fingerprints"})
    texts = {
        CONTENTS: json.dumps(contents, indent=1),
        "README.txt": _README.format(name=study.name, version=__version__),
        "config.yaml": yaml.safe_dump(hide.value(settings)),
        "requirements.txt": hide.text((pipeline_folder() / "envs" / "requirements.txt").read_text(encoding="utf-8")),
        "installed.txt": "".join(installed),
        "report.html": _page(layout, study),
    }
    yield from ((name, text.encode()) for name, text in texts.items())
    yield inside, hide.file(record)
    for member, file in zip(_results(INSIDE, study), _results(layout, study), strict=True):
        # Tables that an earlier release built have no caption.
        if file.exists() or file != caption_file(file.with_suffix("")):
            yield member.as_posix(), hide.file(file)
    for name, file in sorted(dict(_code()).items()):
        is_lock_file = name == "code/care_eval/pipeline/envs/requirements.txt"
        yield name, texts["requirements.txt"].encode() if is_lock_file else file.read_bytes()


def _add(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o100644 << 16
    archive.writestr(entry, content, zipfile.ZIP_STORED if name.endswith(".parquet") else zipfile.ZIP_DEFLATED)


def _results(layout: Layout, study: StudyRecord) -> list[Path]:
    tables = [layout.table(study.name, name, suffix) for name in study.tables for suffix in TABLE_SUFFIXES]
    figures = [file for name in study.figures for file in figure_files(layout, study.name, name)]
    return [*tables, *figures, *caption_files(tables + figures), layout.summary(study.name)]


def _page(layout: Layout, study: StudyRecord) -> str:
    """It takes the place of Snakemake's report, which is full of paths."""
    parts = [
        '<!doctype html><meta charset="utf-8">',
        f"<title>{escape(study.name)}</title><h1>{escape(study.name)}</h1>",
    ]
    parts += (
        f'<p><a href="figures/{name}.pdf">{name}</a>: {escape(caption("figure", name))}</p>' for name in study.figures
    )
    for name in study.tables:
        sections = readable_table(name, read_cells(layout, study, name))
        parts += [f"<h2>{name}</h2><p>{escape(caption('table', name))}</p>", as_html(sections)]
    return "\n".join(parts)


def anonymous_store(store: StorePaths, study: StudyRecord, hide: Anonymiser) -> Iterator[tuple[str, bytes]]:
    """The study's part of the store, by its names within an archive or a submission's evidence."""
    return ((f"store/{name}", content) for name, content in hide.store(store, _stored_files(store, study)))


def _stored_files(store: StorePaths, study: StudyRecord) -> Iterator[Path]:
    yield from (store.manifest("time", stem) for stem in study.timings)
    for stem in study.score_shards:
        shard = ScoreShard.model_validate_json(read_manifest(store.manifest("score", stem), store)[1]["shard"])
        jobs = [("score", stem), ("prompts", shard.prompts.stem), *(("generate", stem) for stem in shard.shards)]
        for manifest in (store.manifest(*job) for job in jobs):
            yield from [manifest, *read_manifest(manifest, store)[0]]
        for model in (shard.prompts.model, shard.scoring.evaluator, shard.scoring.featurizer):
            if model.on_hub:
                yield Pin(store, str(model.source), model.revision).path
    for scored in scored_shards(store, study):
        for reads in (Reads.of_plugin(store, plugin) for plugin in _all_plugins(scored)):
            yield from map(reads.entry, reads.beside())


def _all_plugins(scored: ScoredShard) -> list[AnyCode]:
    """The plug-ins of the task and the metrics, as well as those that made the samples."""
    prompts, scoring = scored.shard.prompts, scored.shard.scoring
    return [*scored.plugins, *filter(None, (prompts.corpus.plugin, scoring.scorer, *scoring.metrics))]


def _used_by(plugin: Path) -> list[Path]:
    if not is_harness_file(str(plugin)):
        return list(local_modules(plugin))
    return [file for file in map(Path, files_behind(plugin)) if file.suffix in (".py", ".yaml", ".yml")]


def _code() -> Iterator[tuple[str, Path]]:
    """The code is laid out as the wheel is, so that it runs where it is unpacked."""
    roots = {"care_eval": PACKAGE} | {f"care_eval/pipeline/{name}": pipeline_folder() / name for name in _PIPELINE}
    for inside, root in roots.items():
        for file in (root, *root.rglob("*")):
            name = Path("code", inside, file.relative_to(root))
            if file.is_file() and "__pycache__" not in name.parts and not _is_own_profile(name):
                yield name.as_posix(), file


def _is_own_profile(name: Path) -> bool:
    """A cluster's profile would name its account."""
    return name.parts[2:4] == ("pipeline", "slurm") or (
        name.parts[2:4] == ("pipeline", "profiles") and name.parts[4] != "default"
    )


def _plugins(config: Config, store: StorePaths, study: StudyRecord) -> Iterator[tuple[str, Path]]:
    """Each plug-in, with the local modules that it imports, and the files that its classes name or have read."""
    named: dict[Path, list[str]] = {Path(file): [] for file in config.plugins}
    for scored in scored_shards(store, study):
        for used in scored.plugins:
            if (file := Path(str(used.source))).is_file():
                require_unchanged(file, str(used.code or used.fingerprint), used.files)
        for each in _all_plugins(scored):
            # A task of lm-eval has no class, and its files hold its data.
            files = [*(each.files if each.class_name else ()), *map(str, Reads.of_plugin(store, each).beside())]
            named.setdefault(Path(str(each.source)), []).extend(files)
    if absent := ", ".join(dict.fromkeys(file.name for file in named if is_elsewhere(file))):
        announce(f"The archive lacks the code of {absent}, which came by a merge. Give your copy: `run --add --plugin`")
    for number, plugin in enumerate(filter(Path.is_file, named), start=1):
        yield f"plugins/{number}/{slug(plugin.stem)}{plugin.suffix}", plugin
        for other in copied_with(plugin, [*_used_by(plugin), *named[plugin]]):
            yield f"plugins/{number}/{other.as_posix()}", plugin.parent / other


def copied_with(plugin: Path, files: Iterable[str | Path]) -> Iterator[Path]:
    """Those of a plug-in's files that lie in its folder and are no weights, as paths from there."""
    for file in map(Path, files):
        if file.is_relative_to(plugin.parent) and file.is_file() and file.stat().st_size <= _LARGEST_COPIED:
            yield file.relative_to(plugin.parent)
