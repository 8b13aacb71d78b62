"""Running the Snakefile on a study that a command wrote."""

import os
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import yaml

from care_eval.cli.config_file import read_config_file
from care_eval.cli.watch import watch
from care_eval.errors import UserError
from care_eval.records import print_note
from care_eval.stages.job import EVENTS_VARIABLE
from care_eval.store.budgets import is_generated
from care_eval.store.files import write_text
from care_eval.store.locks import locked
from care_eval.store.manifests import job_notes, withdraw_broken
from care_eval.study.config import Config
from care_eval.study.jobs import Jobs
from care_eval.study.layout import pipeline_folder

STUDY = "run"
_LAST_STUDY = "study.yaml"


def last_study(outputs: Path) -> Config:
    """The last study whose cells were all generated in this folder."""
    path = outputs / _LAST_STUDY
    if not path.is_file():
        raise UserError(f"{outputs} holds no finished samples. Give the --outputs folder of a `care-eval run`.")
    return read_config_file(path)


def launch(config: Config, arguments: Namespace) -> int:
    """Snakemake runs in a folder of its own, because it would merge any config.yaml that it found."""
    jobs = Jobs(config.model_copy(update={"outputs": str(arguments.outputs)}))
    layout, plan = jobs.layout, jobs.plan(STUDY)
    folder = arguments.outputs / ".workflow"
    command = _command(arguments)
    # Consent to run code is given anew each time, and never read from a folder.
    written = config.model_dump(mode="json", exclude_defaults=True, exclude={"allow_code_execution"})
    study = yaml.safe_dump(written, allow_unicode=True)
    folder.mkdir(parents=True, exist_ok=True)
    layout.logs.mkdir(exist_ok=True)
    events, log = folder.resolve() / "events.jsonl", layout.logs / "snakemake.log"

    with locked(folder / "lock", str(arguments.outputs)), log.open("w", encoding="utf-8") as output:
        # Relative, so that nothing in the folder's name is taken for a wildcard, and the folder can move.
        write_text(
            folder / "config.yaml", study + f'outputs: ".."\nallow_code_execution: {arguments.allow_code_execution}\n'
        )
        events.write_text("")
        for reason in withdraw_broken(layout.store, jobs.manifests()):
            print(reason, file=sys.stderr)
        totals = {
            stage: sum(not layout.store.manifest(stage, job.stem).exists() for job in shards)
            for stage, shards in (("generate", plan.shards), ("score", plan.score_shards))
        }
        environment = os.environ | {EVENTS_VARIABLE: str(events)}
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as snakemake:
            try:
                errors = watch(snakemake, events, totals)
            finally:
                if all(is_generated(layout.store, cell) for cell in plan.work):
                    write_text(arguments.outputs / _LAST_STUDY, study)

    if snakemake.returncode == 0:
        for note in job_notes(jobs.manifests()):
            print_note(note)
        print(layout.summary(STUDY).read_text(encoding="utf-8") + layout.whereabouts(STUDY))
        if arguments.archive:
            print(f"Archive: {layout.archive(STUDY)}")
        return 0
    if errors:
        raise UserError(errors[0].replace("../store/", f"{layout.store.root}/"))
    tail = log.read_text(encoding="utf-8", errors="replace").splitlines()[-40:]
    print(
        *tail,
        f"The workflow failed; all of its output is in {log}. What is stored is kept.",
        sep="\n",
        file=sys.stderr,
    )
    return 1


def _command(arguments: Namespace) -> list[str]:
    if arguments.cores is not None and arguments.cores < 1:
        raise UserError(f"--cores must be at least 1, but it is {arguments.cores}.")
    pipeline = pipeline_folder()
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(pipeline / "Snakefile"), "--nocolor"]
    command += ["archive"] if arguments.archive else []
    command += ["--workflow-profile", str(pipeline / "profiles" / "default")]
    for name in arguments.profile or ():
        # A name that is no folder here or in the package is left for Snakemake to find among the user's profiles.
        folders = [str(folder.resolve()) for folder in (Path(name), pipeline / name) if folder.is_dir()]
        command += ["--profile", next(iter(folders), name)]
    # The default profile asks for all cores.
    return command + (["--cores", str(arguments.cores)] if arguments.cores else [])
