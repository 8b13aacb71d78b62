import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
from support.paths import ROOT


def test_its_commands_lead_from_the_strategy_through_tuning_to_one_table_against_four_baselines(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    (strategy,), commands = (re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "sh"))
    assert len(strategy.splitlines()) <= 20
    (tmp_path / "regret.py").write_text(strategy)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        ["sh", "-ec", "".join(commands)], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    trials = pd.read_parquet(tmp_path / "out/tables/tuning.parquet").groupby("method")
    assert trials.size().to_dict() == {"regret": 8, "none": 2, "high_entropy": 4, "remdm_cap": 4, "p2": 4}
    assert trials["steps"].max()[["none", "regret"]].tolist() == [16, 8]
    assert len(pd.read_parquet(tmp_path / "out/tables/cells.parquet")) == 5
    assert len(re.findall(r"& (win|loss|inconclusive)", (tmp_path / "verdicts.tex").read_text())) == 4
    assert (tmp_path / "out/figures/tuning.pdf").is_file()
    assert re.findall(r"```text\n(.*?)```", page, re.DOTALL)[0] in done.stdout
    for row in re.findall(r"^\| (\S+ \| 0\.\d+ .*) \|$", page, re.MULTILINE) or [None]:
        assert re.search(r" .*".join(map(re.escape, row.split(" | "))), done.stdout)
