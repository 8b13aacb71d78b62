"""What the last run of a study was, and whether it still goes on: the journals that it keeps, and how they are read."""

import json
import os
import shlex
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.events import Journal, read_journal
from care_eval.planning.config_file import DEFAULT_CONFIG, parse_config, parse_despite_mistakes, read_yaml
from care_eval.planning.jobs import Jobs
from care_eval.runner.last_study import STUDY, WORKFLOW_FOLDER, launched_study
from care_eval.stages.job import is_log
from care_eval.store.ownership import keep_unless
from care_eval.study.config import Config
from care_eval.study.layout import PACKAGE, Layout


def workflow_journal(jobs: Jobs, study: str, on_cluster: bool, typed_in: str | None) -> Journal:
    """It has the study as it was planned, since its config and its plug-ins may be edited afterwards."""
    keep_unless(is_log, path := jobs.layout.journal(study, "workflow"))
    return Journal(
        path,
        config=jobs.config_of(study),
        on_cluster=on_cluster,
        time_limits=jobs.time_limits,
        # It is relative, so that the folder can move.
        folder=os.path.relpath(Path.cwd(), (jobs.layout.outputs or Path()).resolve()),
        command=["snakemake", *sys.argv[1:]],
        typed_in=typed_in or str(Path.cwd()),
    )


def command_journal(layout: Layout) -> Journal:
    """A call from Python has no command to repeat."""
    keep_unless(is_log, path := layout.journal(STUDY, "command"))
    program = Path(sys.argv[0])
    name = "care-eval" if program.resolve() == PACKAGE / "__main__.py" else program.name
    return Journal(path, command=[name, *sys.argv[1:]] if name in ("care-eval", "pb") else [], typed_in=str(Path.cwd()))


@dataclass(frozen=True)
class LastRun:
    study: str
    config: Config
    #: The workflow's working directory, from which the config's paths start.
    folder: Path
    is_alive: bool
    #: It began on another host, and neither a lock nor a last line says what became of it.
    is_out_of_sight: bool
    #: A clone's config.yaml has another study of this name by now, or none.
    is_superseded: bool
    #: What its journals say. An earlier release kept none.
    facts: dict[str, Any]

    @property
    def started(self) -> float:
        return float(self.facts.get("started", 0))

    def is_due(self, rule: str) -> bool:
        """Whether its targets need jobs of that rule. Those behind a tuned study's choice are not known beforehand."""
        return "rules" not in self.facts or bool({rule, "choose_settings"} & {*self.facts["rules"]})

    @property
    def command(self) -> str:
        """What starts it again from here. It is empty if that is not known."""
        words, place = self.facts.get("command"), self.facts.get("typed_in", "")
        if not words:
            return ""
        return shlex.join(words) if Path(place) == Path.cwd() else f"cd {shlex.quote(place)} && {shlex.join(words)}"


def last_run(layout: Layout, study: str) -> LastRun:
    """A folder of `outputs` holds one study, whatever its name."""
    root = (layout.outputs or layout.clone).resolve()
    paths = [layout.journal(study, of) for of in ("workflow", "command")]
    workflow, command = map(read_journal, paths)
    # A command that has not got as far as its workflow finds the journal of the one before.
    is_earlier = not workflow.is_alive and command.facts.get("started", 0) > workflow.facts.get("started", 0)
    facts = {} if is_earlier else workflow.facts
    if "config" in facts:
        config, folder = parse_config(json.loads(facts["config"]), str(paths[0])), (root / facts["folder"]).resolve()
    elif layout.outputs and (launched := launched_study(root)):
        config, folder = launched, root / WORKFLOW_FOLDER
    elif (not layout.outputs or configured_outputs() == root) and (today := _in_config(layout.clone, study)):
        config, folder = today, layout.clone.resolve()
    elif layout.outputs:
        raise UserError(f"No run has begun in {layout.outputs}. Give --outputs the folder of a run, or results/STUDY.")
    else:
        raise UserError(f"{layout.clone / DEFAULT_CONFIG} has no study {study!r}, and no run of it has left a journal.")
    name, is_superseded = next(iter(config.studies)), False
    if folder == root / WORKFLOW_FOLDER:
        facts = command.facts | facts | {key: command.facts.get(key) for key in ("command", "typed_in")}
    elif (folder / DEFAULT_CONFIG).exists():
        is_superseded = True
        with suppress(UserError):
            is_superseded = not (today := _in_config(folder, name)) or today.studies != config.studies
    # In a copy, the command would go on with the original.
    if facts.get("file") not in [str(path.resolve()) for path in paths]:
        facts["command"] = None
    is_alive = workflow.is_alive or command.is_alive
    is_elsewhere = any(each.is_cut_short for each in (workflow, command)) and facts.get("host") != socket.gethostname()
    config = config.model_copy(update={"outputs": layout.outputs and str(root)})
    return LastRun(name, config, folder, is_alive, is_elsewhere and not is_alive, is_superseded, facts)


def configured_outputs() -> Path | None:
    """The folder that config.yaml names for the results, if it names one."""
    outputs = read_yaml(DEFAULT_CONFIG).get("outputs") if DEFAULT_CONFIG.exists() else None
    return Path(str(outputs)).resolve() if outputs else None


def _in_config(clone: Path, study: str) -> Config | None:
    """The clone's config with that study alone."""
    if not (clone / DEFAULT_CONFIG).exists():
        return None
    config, faults = parse_despite_mistakes(read_yaml(clone / DEFAULT_CONFIG))
    if study in faults:
        raise UserError(faults[study])
    if config.outputs and study not in config.studies:
        study = config.default_study or next(iter(config.studies))
    only = {"studies": {study: config.studies.get(study)}, "default_study": None}
    return config.model_copy(update=only) if study in config.studies else None
