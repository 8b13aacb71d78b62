"""Making a real submission in this process, and forging it as a careful cheat would."""

import json
import shutil

import pyarrow as pa

from care_eval.store.files import read_table, write_table
from care_eval.study.fingerprints import sha256
from care_eval.verify.bundle import write_submission
from care_eval.verify.submissions.document import ModelConfig
from support.studies import GRID, Study


def config_for(grid, **sections):
    """A config in the authors' layout that says what `grid` does; `sections` are laid over it key by key."""
    task = {"name": grid["tasks"][0], **{key: grid[key] for key in ("prefix_tokens", "generate_tokens")}}
    sweeps = {"steps_sweep": grid["steps"], "unmask_temp_sweep": grid.get("unmask_temp", [0]), "seeds": grid["seeds"]}
    sweeps |= {"nfe_sweep": grid["nfe"]} if grid.get("nfe") else {}
    config = {
        "model": {"checkpoint_id": str(grid["models"][0])},
        "strategy": {"name": grid["strategies"][-1]},
        "evaluation": {"tasks": [task], **sweeps},
    }
    return {name: config.get(name, {}) | sections.get(name, {}) for name in config | sections}


def bundled(folder, declared=None, top=None, study=None, **grid):
    """Runs a small study (markov, unless `grid` says otherwise) and gives FOLDER/submission.json."""
    run = Study(folder / "outputs", top, study, **grid).score()
    config = ModelConfig.model_validate(config_for(GRID | grid, **(declared or {})))
    write_submission(run.layout, run.plan.record, config, folder / "submission.json")
    shutil.rmtree(folder / "outputs")
    return folder / "submission.json"


def edit_json(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


def edit_table(file, change=None, provenance=None):
    """`change` takes the rows and gives new ones. The file's own checksum is made to fit."""
    table, made = read_table(file)
    rows = table.to_pylist()
    write_table(file, pa.Table.from_pylist(change(rows) if change else rows, table.schema), made | (provenance or {}))


def fit_checksums(file):
    evidence = file.with_name("submission_evidence")

    def fit_manifest(manifest):
        for entry in manifest["files"]:
            entry["sha256"] = sha256(evidence / "store" / entry["path"])

    for manifest in evidence.glob("store/manifests/**/*.json"):
        edit_json(manifest, fit_manifest)
    sums = {path.relative_to(evidence).as_posix(): sha256(path) for path in evidence.rglob("*") if path.is_file()}
    edit_json(file, lambda submission: submission["evidence"].update(files=sums))


def forge_samples(folder, change, top=None, study=None, **grid):
    """A submission that is consistent throughout: the last strategy's samples are changed, and then scored."""
    run = Study(folder / "outputs", top, study, **grid).generate()
    for shard in run.plan.shards:
        edit_table(run.store.samples(shard.cells[-1]), change)
        run.store.manifest("generate", shard.stem).unlink()
    return bundled(folder, None, top, study, **grid)
