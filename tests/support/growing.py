"""Folders of `care-eval run` that are filled in this process, without Snakemake."""

import json

import pandas as pd
import yaml

from care_eval.api import running
from care_eval.planning.options import WorkflowOptions
from care_eval.runner.last_study import STUDY, begin_study, end_study
from care_eval.stages.choose import choose_settings
from care_eval.stages.record import record_study
from care_eval.stages.report.tabulate import gather_cells
from support.studies import Study

FLAGS = {
    "model": "markov",
    "tasks": "sotu_prefix",
    "strategy": ["none"],
    "steps": [4],
    "unmask_temp": [0.25],
    "seeds": [42],
    "samples": 4,
    "prefix_tokens": 4,
    "generate_tokens": 8,
}


class _Study(Study):
    def _fetch(self, **models):
        """As in the workflow, a model whose manifest is there is not fetched again."""
        for role, model in models.items():
            if not self.store.manifest("fetch", f"{role}/{model.stem}").exists():
                super()._fetch(**{role: model})


WORDS = """
from care_eval import SampleMetric

class Words(SampleMetric):
    name = "words"

    def measure(self, text, item):
        return len(text.split())
"""


def written_down(config, outputs):
    begin_study(outputs, yaml.safe_dump(config.model_dump(mode="json", exclude_defaults=True)), False)


def workflow_in_process(config, options):
    """Stands for `run_workflow`, up to the table of cells."""
    written_down(config, options.outputs)
    config = config.model_copy(update={"outputs": str(options.outputs)})
    study = _Study(None, config=config).generate().score_samples()
    if choosing := study.plan.choosing:
        choose_settings(study.layout, choosing, study.layout.choice(STUDY, choosing.key))
        study = _Study(None, config=config).generate().score_samples()
    record_study(study.layout, study.plan.record)
    gather_cells(study.layout, study.layout.record(STUDY, study.plan.record.key))
    end_study(options.outputs)
    return study.layout


def run(outputs, **flags):
    running.run_study(running.run_options(FLAGS | flags | {"outputs": outputs}))
    return outputs


def add(outputs, **flags):
    running.run_study(running.run_options(flags | {"add": True, "outputs": outputs}))


def merge(other, outputs):
    running.merge_study(other, WorkflowOptions.of({"outputs": outputs}))


def cells(outputs):
    table = pd.read_parquet(outputs / "tables/cells.parquet")
    return table.sort_values("samples_file", ignore_index=True)


def computed(outputs):
    """Counts the cells that the jobs of the folder's manifests have generated."""
    manifests = (outputs / "store/manifests/generate").rglob("*.json")
    return sum(json.loads(file.read_text())["cells_computed"] for file in manifests)


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
