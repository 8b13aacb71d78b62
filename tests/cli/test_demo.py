import re
import shutil
import subprocess

import pandas as pd
import pytest
import yaml
from support import forks
from support.manual import assert_printed, blocks, follow
from support.paths import ROOT
from support.studies import Clone, read_samples


@pytest.mark.slow
def test_the_readmes_commands_run_and_the_demo_shows_stored_texts_the_tables_conclusions_and_files_that_exist(tmp_path):
    config = yaml.safe_load((ROOT / "config.yaml").read_text())
    config["studies"] = {name: config["studies"][name] for name in ("paper", "calibration", "demo")}
    study = config["studies"]["demo"]
    network, exact = study["grids"]
    network |= {"samples": 2, "steps": [4], "generate_tokens": 4}
    exact |= {"samples": 24, "steps": [16], "nfe": [16]}
    study["products"] = ["compute_matched", "interaction", "nfe_audit"]
    Clone(tmp_path, config)
    shutil.copytree(ROOT / "results/calibration", tmp_path / "results/calibration")
    # The tests cannot run themselves, and have no cluster.
    making, *uses = (
        re.sub("make test|--profile slurm", r"\g<0> --dry-run", block) for block in blocks("README.md", "sh")
    )
    printed = follow(making, tmp_path)
    assert "Select jobs" not in printed and ".venv/bin/pytest" in printed
    used = follow("".join(uses), tmp_path)
    assert "canary_job" in used and (tmp_path / "figures/calibration/pareto.pdf").is_file()
    # This smaller demo has other prompts, texts and numbers, and so breaks its paragraphs elsewhere.
    shown = re.sub(r"(?m)^.* \.\.\.$", "", "".join(blocks("README.md", "text")))
    unwrapped = re.sub(r"(?<=\S)\n(?=\S)", " ", printed)
    assert_printed(shown, unwrapped + used, varying=r"[(+-]*[\d.]+\)?")

    samples = read_samples(tmp_path / "results/store").query("model == 'roberta-base'")
    assert len(samples) == 8
    for row in samples.itertuples():
        assert f"{row.nfe} passes  {' '.join(row.text.split())}\n" in printed
    matched = pd.read_parquet(tmp_path / "results/demo/tables/compute_matched.parquet").dropna(subset="budget")
    for row in matched.itertuples():
        means = f"{row.mauve:.2f} +{row.ppl:.2f} +{row.bigram_kl:z.2f}"
        assert re.search(rf"^ +{row.strategy} +unmask_temp {row.unmask_temp:g} +{means}$", printed, re.MULTILINE)
    for row in matched.dropna(subset="conclusion").itertuples():
        assert f"{row.conclusion} {row.sentence}" in " ".join(printed.split())
    paths = re.findall(r"^ +((?:figures|results)/\S+)", printed, re.MULTILINE)
    assert [(tmp_path / path).exists() for path in paths] == [True] * 6


def test_a_fault_in_the_config_is_shown(tmp_path):
    Clone(tmp_path, {"studies": {"demo": {"grids": [{"modles": ["markov"]}]}}})
    command = [*forks.python_m("care_eval.cli.demo_command"), "--cores", "2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0
    assert "modles" in done.stderr
