"""One run of the Snakefile: its config, the studies that it works on, and their stale files."""

import atexit
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from snakemake.exceptions import WorkflowError

from care_eval.errors import UserError, describe_error
from care_eval.events import announce, tell
from care_eval.planning.config_file import merged_configs
from care_eval.planning.demand import ALLOW_CPU_VARIABLE
from care_eval.planning.jobs import Jobs
from care_eval.planning.plan import Plan
from care_eval.runner.last_run import workflow_journal
from care_eval.runner.nodes import Nodes
from care_eval.runner.slurm import wait_for_earlier_jobs
from care_eval.runner.warm import WARM_VARIABLE
from care_eval.stages.listings import is_piece_done
from care_eval.stages.record import has_cells_of, product_files, record_in, snapshots
from care_eval.store.files import DamagedFile
from care_eval.store.locks import locked
from care_eval.store.manifests import check_manifest
from care_eval.store.ownership import Ledger
from care_eval.study.declarations.metric import added_metrics
from care_eval.study.fingerprints import SHARED_MEMO_VARIABLE

# Imported before the rest of Snakemake, this module runs into a circle of imports.
if TYPE_CHECKING:
    from snakemake.workflow import Workflow

#: Set for the run that builds what is left after jobs have failed. Its parent holds the locks.
SALVAGE_VARIABLE = "CARE_EVAL_SALVAGE"
#: A job on a node plans the study again, and learns by this how the submitting host has split it.
TIME_LIMITS_VARIABLE = "CARE_EVAL_TIME_LIMITS"


class Run:
    """Snakemake has no hook between reading the rules and building the DAG, so a study is opened when a rule first
    asks for its plan. Only the studies that the targets need are thus locked and checked.
    """

    def __init__(self, workflow: "Workflow") -> None:
        self.workflow = workflow
        self.started = time.time()
        self.is_salvage = SALVAGE_VARIABLE in os.environ
        self.uses_conda = "conda" in map(str, workflow.deployment_settings.deployment_method)
        self.open_studies: list[str] = []
        #: Why a study could not be opened. Raised while the DAG is built, an error would come with a traceback.
        self.obstacles: list[str] = []
        #: The locks and the warm process, which last as long as the run.
        self.held = ExitStack()
        atexit.register(self.held.close)
        os.environ[SHARED_MEMO_VARIABLE] = str(Path(".snakemake", "fingerprints").resolve())
        given = workflow.config_settings
        try:
            config = merged_configs(given.configfiles, given.replace_workflow_config, given.config)
            self.jobs = Jobs.despite_mistakes(config)
        except UserError as error:
            raise WorkflowError(str(error)) from None
        self.jobs.split_within(json.loads(os.environ.get(TIME_LIMITS_VARIABLE, "{}")))
        self.layout = self.jobs.layout
        self.nodes = Nodes(workflow, self.jobs)

    @property
    def job_command(self) -> list[str]:
        """The words of a shell command that starts scripts/jobs.py."""
        variables = []
        # A fork would leave conda's environment, or the allocation of a job that lands on the submitting host.
        if self.uses_conda or not self.workflow.is_main_process:
            variables.append(f"{WARM_VARIABLE}=off")
        if self.jobs.config.resources.allow_cpu:
            variables.append(f"{ALLOW_CPU_VARIABLE}=1")
        python = "python" if self.uses_conda else sys.executable
        return [*variables, python, str(Path(self.workflow.basedir, "scripts", "start.py")), "jobs"]

    def plan(self, study: str) -> Plan:
        """A tuned study has no plan until its settings are chosen, and Snakemake asks again when they are."""
        self.open(study)
        if choosing := self.jobs.plan(study).choosing:
            self.workflow.globals["checkpoints"].choose_settings.get(study=study, key=choosing.key)
            plan = self.jobs.replan(study)
            self._force_stale_files(study)
            generating, products = self.jobs.generation(study), plan.record.tables + plan.record.figures
            tell(totals={"generate": len(generating), "score": len(plan.score_shards), "report": len(products)})
        return self.jobs.plan(study)

    def open(self, study: str) -> None:
        # Neither a job on a node nor a command such as --lint runs the study.
        runs_studies = self.workflow.is_main_process and self.workflow.executor_plugin is not None
        if study in self.open_studies or study in self.jobs.faults or not runs_studies:
            return
        self.open_studies.append(study)
        self.jobs.split_within(self.nodes.time_limits())
        os.environ[TIME_LIMITS_VARIABLE] = json.dumps(self.jobs.time_limits)
        if self.workflow.local_exec:
            # The limit is there to spare a cluster's scheduler. With it, each job that ends adds a round of scheduling
            # to every later second, and the run's end waits for the last of its timers.
            self.workflow.scheduling_settings.max_jobs_per_timespan = None
        try:
            if not (self.workflow.dryrun or self.is_salvage):
                self._wait_for_turn(study)
            self._force_stale_files(study)
        except (UserError, OSError) as error:
            self.obstacles.append(describe_error(error))

    def _wait_for_turn(self, study: str) -> None:
        # All locks are taken anew and in one order, so that two runs cannot wait for each other.
        self.held.close()
        for name in sorted(self.open_studies):
            self.held.enter_context(locked(self.layout.study_lock(name), f"the study {name}"))
        on_cluster = self.workflow.non_local_exec
        typed_in = os.environ.get("PWD") if self.workflow.overwrite_workdir else None
        for name in self.open_studies:
            self.held.enter_context(workflow_journal(self.jobs, name, on_cluster, typed_in))
        if on_cluster:
            wait_for_earlier_jobs(Path.cwd(), self.nodes.stems(study))
        self.workflow.iocache.clear()

    def _force_stale_files(self, study: str) -> None:
        forced = self.workflow.dag.forcefiles
        for stale in stale_files(self.jobs, study, retry_failures=not self.is_salvage):
            forced.add(str(stale.file))
            if stale.damaged:
                announce(f"{stale.damaged} is missing or damaged, and will be made again")
        # Asked for one figure, Snakemake would not look behind a table that exists.
        is_outdated = not self.jobs.plan(study).choosing and self.jobs.tables_outdated(study)
        if is_outdated and not has_only_tables(self.jobs, study):
            forced.add(str(self.layout.table(study, "cells")))


class Stale(NamedTuple):
    file: Path
    #: The file at fault, if it is damage that the user should hear of.
    damaged: Path | None = None


def stale_files(jobs: Jobs, study: str, retry_failures: bool = True) -> Iterator[Stale]:
    """The files that exist and must be made again all the same, since Snakemake sees only their names and times.

    It changes no file, so a dry run can ask too.
    """
    layout, planned = jobs.layout, jobs.plan(study).record
    stale = list(_stale_manifests(jobs, study, retry_failures))
    yield from stale
    for job in (jobs.shards[shard.stem] for shard in jobs.plan(study).shards):
        # Joining removes what the pieces saved, so they are looked at only while the shard is unfinished.
        manifest = layout.store.manifest("generate", job.stem)
        if job.piece and (not manifest.exists() or any(each.file == manifest for each in stale)):
            pieces = (layout.store.manifest("generate", stem) for stem in job.piece.after)
            yield from (Stale(file) for file in pieces if file.exists() and not is_piece_done(layout.store, file))
    record = layout.record(study, planned.key)
    if record.exists():
        if (stored := record_in(record)) is None or stored.key != planned.key:
            yield Stale(record, record)
        elif stored.to_json() != planned.to_json():
            yield Stale(record)
    ledger = Ledger.of_study(layout, study)
    products = product_files(layout, study, planned)
    for file in filter(Path.exists, [*products, *snapshots(layout, study)]):
        if not ledger.vouches_for(file):
            yield Stale(file, file if file in products and ledger.lists(file) else None)
        elif ledger.is_outdated(file):
            yield Stale(file)
    # An author may edit a part of the paper, which then stays so until its study changes.
    for file in layout.paper(study).glob("*"):
        if ledger.is_outdated(file) or not ledger.lists(file):
            yield Stale(file)


def _stale_manifests(jobs: Jobs, study: str, retry_failures: bool) -> Iterator[Stale]:
    for manifest in filter(Path.exists, jobs.manifests_of(study)):
        try:
            details = check_manifest(manifest, jobs.layout.store)[1]
            lacking = added_metrics(beyond=details.get("metrics", ()))
            unscored = lacking and str(manifest) in jobs.targets(study, "score")
            if unscored or (retry_failures and (details.get("failed") or details.get("lacks_decoys"))):
                yield Stale(manifest)
        except DamagedFile as error:
            yield Stale(manifest, error.path)


def has_only_tables(jobs: Jobs, study: str) -> bool:
    """Whether the cells table is this very study's, and the store has none of its scores, as in a clone."""
    has_scores = any(Path(file).exists() for file in jobs.targets(study, "score"))
    return not has_scores and has_cells_of(jobs.layout, jobs.plan(study).record)
