import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
from support.paths import ROOT


def test_its_commands_lead_from_the_strategy_to_a_verdict_at_matched_nfe(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    (strategy,), commands = (re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "sh"))
    assert len(strategy.splitlines()) <= 20
    (tmp_path / "regret.py").write_text(strategy)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        ["sh", "-ec", "".join(commands)], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    matched = pd.read_parquet(tmp_path / "out/tables/compute_matched.parquet").dropna(subset="budget")
    assert matched[["strategy", "steps", "status"]].values.tolist() == [
        ["none", 24, "matched"],
        ["regret", 13, "matched"],
    ]
    assert len(re.findall(r"^\w+ .* (win|loss|inconclusive)$", done.stdout, re.MULTILINE)) == 5
    assert "To detect a gap of 0.05 in mauve" in done.stdout
