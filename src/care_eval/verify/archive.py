"""One zip with all that a reviewer needs to check a study and rebuild its tables and figures."""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

import yaml

from care_eval import __version__
from care_eval.stages.listings import require_whole
from care_eval.stages.record import read_record
from care_eval.store.files import FORMAT_VERSION, atomic
from care_eval.store.manifests import read_manifest
from care_eval.store.revisions import Pin
from care_eval.study.config import Config
from care_eval.study.harness import files_behind
from care_eval.study.keys import STAGE_VERSIONS, slug
from care_eval.study.layout import PACKAGE, Layout, pipeline_folder
from care_eval.study.planning.jobs import TABLE_SUFFIXES
from care_eval.study.planning.products import figure_files
from care_eval.study.planning.record import StudyRecord
from care_eval.study.plugins.imports import local_modules
from care_eval.study.plugins.scoring import is_harness_file
from care_eval.study.specs import ScoreShard

CHECKSUMS, CONTENTS = "SHA256SUMS", "archive.json"
#: An archive unpacks into the folders of `--outputs`.
INSIDE = Layout(Path())
_PIPELINE = ("Snakefile", "envs", "profiles", "scripts", "slurm", "workflow")
_README = """\
The study {name}, as run by care-eval {version}.

tables/, figures/   the results; summary.txt has the means, and report.html shows it all in a browser
store/              prompts, samples, scores, and the likelihoods and features behind the scores
config.yaml         the study
requirements.txt    the lock file; installed.txt has the versions that were installed
code/               the code that made it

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
    contents = {
        "format_version": FORMAT_VERSION,
        "kind": "archive",
        "care_eval": __version__,
        "stage_versions": STAGE_VERSIONS,
        "record": INSIDE.record(study.name, study.key).as_posix(),
    }
    installed = sorted({f"{package.name}=={package.version}\n" for package in distributions()}, key=str.lower)
    members: dict[str, Path | str] = {
        CONTENTS: json.dumps(contents, indent=1),
        "README.txt": _README.format(name=study.name, version=__version__),
        "config.yaml": yaml.safe_dump(config.model_dump(mode="json", exclude_unset=True, exclude={"outputs"})),
        "requirements.txt": pipeline_folder() / "envs" / "requirements.txt",
        "installed.txt": "".join(installed),
        INSIDE.record(study.name, study.key).as_posix(): record,
    }
    results = zip(_results(INSIDE, study), _results(layout, study), strict=True)
    members |= {inside.as_posix(): file for inside, file in results}
    members |= {f"store/{layout.store.relative(file)}": file for file in stored_files(layout, study)}
    members |= dict(_code(config))

    checksums = []
    with atomic(layout.archive(study.name)) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, source in sorted(members.items()):
            content = source.read_bytes() if isinstance(source, Path) else source.encode()
            checksums.append(f"{hashlib.sha256(content).hexdigest()}  {name}\n")
            _add(archive, name, content)
        _add(archive, CHECKSUMS, "".join(checksums).encode())


def _add(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o100644 << 16
    archive.writestr(entry, content, zipfile.ZIP_STORED if name.endswith(".parquet") else zipfile.ZIP_DEFLATED)


def _results(layout: Layout, study: StudyRecord) -> list[Path]:
    tables = [layout.table(study.name, name, suffix) for name in study.tables for suffix in TABLE_SUFFIXES]
    figures = [file for name in study.figures for file in figure_files(layout, study.name, name)]
    return [*tables, *figures, layout.summary(study.name), layout.report(study.name)]


def stored_files(layout: Layout, study: StudyRecord) -> Iterator[Path]:
    """This study's part of the store, found through its manifests."""
    store = layout.store
    yield from (store.manifest("time", stem) for stem in study.timings)
    for stem in study.score_shards:
        shard = ScoreShard.model_validate_json(read_manifest(store.manifest("score", stem), store)[1]["shard"])
        jobs = [("score", stem), ("prompts", shard.prompts.stem), *(("generate", stem) for stem in shard.shards)]
        for manifest in (store.manifest(*job) for job in jobs):
            yield from [manifest, *read_manifest(manifest, store)[0]]
        for model in (shard.prompts.model, shard.scoring.evaluator, shard.scoring.featurizer):
            if model.on_hub:
                yield Pin(store, str(model.source), model.revision).path


def _used_by(plugin: Path) -> list[Path]:
    if not is_harness_file(str(plugin)):
        return list(local_modules(plugin))
    return [file for file in map(Path, files_behind(plugin)) if file.suffix in (".py", ".yaml", ".yml")]


def _code(config: Config) -> Iterator[tuple[str, Path]]:
    """Laid out as the wheel is, so that it runs where it is unpacked."""
    roots = {"care_eval": PACKAGE} | {f"care_eval/pipeline/{name}": pipeline_folder() / name for name in _PIPELINE}
    for number, plugin in enumerate(map(Path, config.plugins), start=1):
        roots[f"plugins/{number}/{slug(plugin.stem)}{plugin.suffix}"] = plugin
        for module in _used_by(plugin) if plugin.is_file() else ():
            if module.is_relative_to(plugin.parent):
                roots[f"plugins/{number}/{module.relative_to(plugin.parent).as_posix()}"] = module
    for inside, root in roots.items():
        for file in (root, *root.rglob("*")):
            if file.is_file() and "__pycache__" not in file.relative_to(root).parts:
                yield Path("code", inside, file.relative_to(root)).as_posix(), file
