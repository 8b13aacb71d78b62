import re
import subprocess

import pandas as pd
import pytest
import yaml
from support import forks
from support.paths import ROOT
from support.studies import Clone, read_samples


def demo(folder):
    command = [*forks.python_m("care_eval.cli.demo_command"), "--cores", "2"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_it_shows_stored_texts_the_tables_verdict_and_files_that_exist(tmp_path):
    study = yaml.safe_load((ROOT / "config.yaml").read_text())["studies"]["demo"]
    network, exact = study["grids"]
    network |= {"samples": 2, "steps": [4], "generate_tokens": 4}
    exact |= {"samples": 24, "steps": [16], "nfe": [16]}
    Clone(tmp_path, {"studies": {"demo": study | {"products": ["compute_matched", "interaction", "nfe_audit"]}}})
    done = demo(tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Select jobs" not in done.stdout + done.stderr

    samples = read_samples(tmp_path / "results/store").query("model == 'roberta-base'")
    assert len(samples) == 8
    for row in samples.itertuples():
        assert f"{row.nfe} passes  {' '.join(row.text.split())}\n" in done.stdout
    matched = pd.read_parquet(tmp_path / "results/demo/tables/compute_matched.parquet").dropna(subset="budget")
    for temperature, rows in matched.groupby("unmask_temp"):
        means = " +".join(f"{mean:.2f}" for mean in rows.set_index("strategy")["mauve"][["none", "high_entropy"]])
        assert re.search(rf"^ +{temperature:g} +{means} .* (win|loss|inconclusive)$", done.stdout, re.MULTILINE)
    paths = re.findall(r"^ +((?:figures|results)/\S+)", done.stdout, re.MULTILINE)
    assert [(tmp_path / path).exists() for path in paths] == [True] * 6


def test_a_fault_in_the_config_is_shown(tmp_path):
    Clone(tmp_path, {"studies": {"demo": {"grids": [{"modles": ["markov"]}]}}})
    done = demo(tmp_path)
    assert done.returncode != 0
    assert "modles" in done.stderr
