import gc
import json
import os
import shutil
from functools import cache
from unittest.mock import patch

# Tests run side by side, a core each.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from support.checkpoints import save_gpt2, save_masked_lm, sotu_texts
from support.families import save_family

from care_eval.stages.job import keep_freed_memory

# As in every job.
gc.set_threshold(200_000, 20, 50)
keep_freed_memory()


def pytest_collection_finish():
    """Or the collector would walk all that torch has imported, again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def shared_warm_process():
    """All workflows of a worker fork their jobs from one process, unless a test changes what imports read."""
    from support import forks

    from care_eval.runner.warm import warm_process

    with warm_process(forks.SCRIPTS) as variables, patch.dict(os.environ, variables):
        forks.fork_launched_workflows()
        yield


@pytest.fixture(autouse=True)
def environment_restored():
    """Libraries set variables, after which no later test could use the shared warm process."""
    with patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def masked_lm(tmp_path_factory):
    return save_masked_lm(tmp_path_factory.mktemp("models") / "tiny-roberta")


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    return save_gpt2(tmp_path_factory.mktemp("models") / "tiny-gpt2")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "corpus.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in sotu_texts()))
    return path


@pytest.fixture
def command(capsys):
    """Runs `care-eval` in this process, and gives its exit status, output and errors."""
    from care_eval.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def jobs_in_process(monkeypatch):
    """`run`, `metrics` and `pb eval` fill the store here, where torch is imported. Snakemake builds the rest."""
    from support.studies import Study

    from care_eval.api import running
    from care_eval.cli import pb_commands
    from care_eval.planning.options import RescoreOptions
    from care_eval.runner.launch import run_workflow

    def filling_first(config, options):
        study = Study(None, config=config.model_copy(update={"outputs": str(options.outputs)}))
        if not isinstance(options, RescoreOptions):
            study.generate()
        study.score_samples()
        return run_workflow(config, options)

    for module in (running, pb_commands):
        monkeypatch.setattr(module, "run_workflow", filling_first)


@pytest.fixture(scope="session")
def family_folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    return cache(lambda family: save_family(family, root / family))


@pytest.fixture(scope="session")
def needs_sandbox():
    if shutil.which("bwrap") is None and "CI" not in os.environ:
        pytest.skip("bubblewrap is not installed")
