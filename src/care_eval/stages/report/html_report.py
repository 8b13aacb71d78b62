"""Snakemake's HTML report of a finished study."""

import subprocess
import sys
import tempfile
from pathlib import Path

from care_eval.errors import UserError
from care_eval.stages.listings import require_whole
from care_eval.stages.record import read_record
from care_eval.store.ownership import Ledger
from care_eval.study.config import Config
from care_eval.study.layout import Layout


def write_html_report(layout: Layout, record: Path, config: Config, snakefile: Path) -> None:
    """Snakemake's own report of the study, which only a second Snakemake can write."""
    study = read_record(record)
    require_whole(layout.store, study, "report or archive")
    with tempfile.TemporaryDirectory() as folder:
        configfile, page = Path(folder, "config.json"), Path(folder, "report.html")
        configfile.write_text(config.model_dump_json(exclude_unset=True), encoding="utf-8")
        command = [sys.executable, "-m", "snakemake", study.name, "--snakefile", str(snakefile), "--nolock"]
        done = subprocess.run([*command, "--report", page, "--configfile", configfile], capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"Snakemake could not write its report: {done.stderr.strip()[-1000:]}")
        Ledger.of_study(layout, study.name).write(layout.report(study.name), page.read_bytes())
