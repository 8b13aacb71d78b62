"""No command loses a file that it did not write, or that someone has changed since."""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from support.studies import GRID, Clone, config_of
from support.submissions import config_for

import care_eval
from care_eval.cli.main import main
from care_eval.cli.pb import main as pb
from care_eval.errors import UserError
from care_eval.store.ownership import Ledger
from care_eval.study.layout import Layout

RUN = "run --model markov --tasks sotu_prefix --steps 4 --unmask_temp 0 --samples 6 --prefix_tokens 4"
RUN += " --generate_tokens 8 --products nfe_audit acceptance"
BOTH = f"{RUN} --strategy none high_entropy"
RAISING = """
from care_eval import RemaskingStrategy


class Broken(RemaskingStrategy):
    name = "broken"

    def select(self, logits, history, step):
        raise ValueError("bug")
"""


def contents(folder):
    """Without Snakemake's own notes."""
    files = (file for file in folder.rglob("*") if file.is_file() and ".snakemake" not in file.parts)
    return {file.relative_to(folder): file.read_bytes() for file in files}


def results_in(folder):
    return {
        name: content
        for name, content in contents(folder).items()
        if name.parts[0] not in ("store", "logs", ".workflow") and name.name != "checksums.json"
    }


def kept_in(folder):
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*.kept-*"))


@pytest.fixture
def here(tmp_path, monkeypatch, command):
    """Runs a command line in a folder of its own, and gives all that it printed."""

    def run(line, status=0):
        found, output, errors = command(*line.split())
        assert found == status, output + errors
        return output + errors

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A study with an archive and a paper."""
    out = tmp_path_factory.mktemp("finished") / "out"
    for line in (
        f"{BOTH} --seeds 1 --archive",
        "paper --names high_entropy=Ours",
        "paper --table nfe_audit --into main --strategy high_entropy --names high_entropy=Mine",
        "paper --figure nfe_audit --into passes",
    ):
        assert main([*line.split(), "--outputs", str(out)]) == 0
    return out


@pytest.fixture
def out(finished, here):
    return Path(shutil.copytree(finished, "outputs"))


def test_a_file_under_every_name_that_a_command_writes_is_found_again(tmp_path, monkeypatch, capsys):
    grid = GRID | {"steps": [4], "samples": 3}
    config = json.dumps(config_for(grid, artifacts={"metrics_path": "metrics.json", "raw_outputs_path": "raw"}))
    pb_results = {"model_name": "m", "results": {"waiting_line_copy": {"score,none": 90, "tokens_per_step,none": 2}}}
    pb_results["configs"] = {"waiting_line_copy": {"generation_kwargs": {"unmasking": "random", "k": 2}}}
    lines = [
        f"{BOTH} --seeds 2 --token_temp 0.9 1 --archive --outputs .",
        "paper --outputs ." + (" --report" if shutil.which("pdflatex") else ""),
        "paper --outputs . --table acceptance --into main",
        "paper --outputs . --figure nfe_audit",
        "compare high_entropy none --allow_unequal_nfe --outputs . --latex compared.tex",
        "frontier --outputs .",
        "site --outputs . --samples 0",
        "run --config model_config.json --products cells",
        "bundle",
        "pb analyze best pb --export board.csv --figure board.pdf",
    ]

    def start(name):
        (tmp_path / name / "pb").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / name)
        Path("model_config.json").write_text(config)
        Path("pb/results_a.json").write_text(json.dumps(pb_results))
        return contents(Path())

    def run(line):
        status = pb(line.split()[1:]) if line.startswith("pb") else main(line.split())
        return status, "".join(capsys.readouterr())

    inputs = start("first")
    assert [run(line)[0] for line in lines] == [0] * len(lines)
    written = contents(Path()).keys() - inputs.keys()
    assert (kept_in(Path()), len(written) > 150) == ([], True)

    start("second")
    planted = {name: f"The author's own {name}.".encode() for name in written}
    for name, content in planted.items():
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_bytes(content)
    printed = ""
    for line in lines:
        # As the message asks, the author moves what is refused.
        while (done := run(line))[0]:
            refused = Path(re.search(r"error: (\S+) (exists, and|is not from)", done[1])[1])
            refused.rename(f"{refused}.moved")
            printed += done[1]
        printed += done[1]
    assert set(planted.values()) <= set(contents(Path()).values())
    assert [name for name in kept_in(Path()) if name not in printed] == []
    assert run("verify archive.zip")[0] == 0


def test_what_a_run_does_not_write_it_does_not_touch(here):
    own = {Path(name): b"mine" for name in ("paper/references.bib", "figures/pareto.pdf", "tables/anova.tex")}
    own |= {Path(f"paper/mine.{suffix}"): b"mine" for suffix in ("caption.tex", "tex", "pdf")}
    for file, content in own.items():
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content)
    for seeds in (1, 2):
        assert "Note" not in here(f"{RUN} --strategy none --seeds {seeds} --outputs .")
    assert own.items() <= contents(Path()).items()


def test_a_paper_follows_its_study_and_an_archive_stays(out, here):
    before, own = results_in(out), b"\n@book{mine2027,\n  title = {Caf\xe9}\n}\n"
    with (out / "paper/references.bib").open("ab") as file:
        file.write(own)
    (out / "paper/methods.tex").write_text("In my own words.")
    (out / "paper/passes.pdf").unlink()
    said = here(f"{BOTH} remdm_cap --seeds 2")
    assert "still show the study as it was, until you ask for new ones: archive.zip" in said
    assert (out / "archive.zip").read_bytes() == before[Path("archive.zip")]
    assert r"\caredef{cells}{\ensuremath{6}}" in (out / "paper/numbers.tex").read_text()
    assert "Ours" in (out / "paper/methods.tex").read_text()
    table = (out / "paper/main.tex").read_text()
    assert ("Mine" in table, "ReMDM" in table, (out / "paper/passes.pdf").exists()) == (True, False, False)
    bibliography = (out / "paper/references.bib").read_bytes()
    cited = ",".join(re.findall(r"\\cite\{(.*?)\}", (out / "paper/methods.tex").read_text())).split(",")
    assert own in bibliography and {bibliography.count(f"{{{key},".encode()) for key in cited} == {1}
    assert kept_in(out) == ["paper/methods.tex.kept-1", "paper/references.bib.kept-1"]
    assert (out / "paper/methods.tex.kept-1").read_text() == "In my own words."

    said = here(f"{RUN} --strategy none --seeds 2 --archive")
    assert "main.tex still shows the study as it was. " in said
    assert (out / "paper/main.tex").read_text() == table
    assert r"\caredef{cells}{\ensuremath{2}}" in (out / "paper/numbers.tex").read_text()
    assert own in (out / "paper/references.bib").read_bytes()
    assert ("archive.zip.kept-1" in said, len(care_eval.load(out / "archive.zip").cells)) == (True, 2)
    assert (out / "archive.zip.kept-1").read_bytes() == before[Path("archive.zip")]


def test_a_key_gives_the_same_number_when_the_study_gains_a_temperature(out, here):
    def numbers():
        found = re.findall(r"^\\caredef\{(.*?/.*?)\}(.*)", (out / "paper/numbers.tex").read_text(), re.MULTILINE)
        # A sentence rightly changes, since the correction and the baseline's other temperatures do.
        return {key: text for key, text in found if not key.endswith("/sentence")}

    before = numbers()
    here(f"{BOTH} --seeds 1 --unmask_temp 0.5 0 --token_temp 0.8 1")
    here("paper")
    assert before.items() < numbers().items()
    assert numbers()["token_temp=1/none/4-steps/temp=0/ppl"] == before["none/4-steps/ppl"]
    assert numbers()["token_temp=1/none/4-steps/temp=0.5/ppl"] != before["none/4-steps/ppl"]


def test_a_run_that_fails_leaves_the_last_results(out, here):
    before = results_in(out)
    Path("broken.py").write_text(RAISING)
    assert "ValueError: bug" in here(f"{RUN} --plugin broken.py --strategy broken --seeds 1", status=2)
    assert results_in(out) == before
    assert set(care_eval.load(out).table("nfe_audit")["strategy"]) == {"none", "high_entropy"}

    # Its other cells are tabulated, but no paper is made of them, and `metrics` does not go back.
    assert "Some cells have failed" in here(f"{RUN} --plugin broken.py --strategy none broken --seeds 1", status=2)
    stay = {name: content for name, content in before.items() if name.parts[0] in ("paper", "archive.zip")}
    assert stay.items() <= results_in(out).items()
    assert "1 of 2 cells are missing" in here("metrics", status=2)


def test_an_authors_article_is_not_taken_for_a_table(out, here):
    (out / "paper/article.tex").write_text("mine")
    assert "Give --into another name" in here("paper --table acceptance --into article", status=2)
    assert ((out / "paper/article.tex").read_text(), (out / "paper/article.caption.tex").exists()) == ("mine", False)


def test_a_folder_whose_ledger_has_only_tables_and_figures_is_known_as_ours(out, here):
    ledger = out / "provenance/checksums.json"
    names = {}
    for name, checksum in json.loads(ledger.read_text())["files"].items():
        if not name.startswith(("paper/", ".workflow/", "study.yaml")):
            names[name if name.endswith(".caption.tex") else Path(name).name] = checksum
    ledger.write_text(json.dumps({"format_version": 1, "files": names}))
    shutil.rmtree(out / "provenance/paper")
    said = here(f"{BOTH} --seeds 2")
    assert "main.tex still shows the study as it was. Its choices are not known" in said
    assert r"\caredef{cells}{\ensuremath{4}}" in (out / "paper/numbers.tex").read_text()
    assert kept_in(out) == ["paper/methods.tex.kept-1", "paper/numbers.tex.kept-1"]
    here("paper --table nfe_audit --into main")


def test_tables_do_not_go_back_when_only_the_command_was_killed(out, here):
    flags = [*BOTH.split(), "--seeds", "2"]
    run = subprocess.Popen([sys.executable, "-m", "care_eval", *flags])
    while not any(out.glob("logs/prompts/**/seed43*")):
        assert run.poll() is None
        time.sleep(0.02)
    orphans = psutil.Process(run.pid).children(recursive=True)
    run.kill()
    run.wait()
    here("metrics")
    psutil.wait_procs(orphans, timeout=5)
    assert set(pd.read_parquet(out / "tables/cells.parquet")["seed"]) == {42, 43}


def test_a_table_whose_job_fails_stays_and_passes_for_nothing(tmp_path):
    study = {"products": ["acceptance"]}
    clone, table = Clone(tmp_path, config_of(None, study)), tmp_path / "results/test/tables/acceptance.parquet"
    clone.snakemake()
    before = table.read_bytes()
    clone.configure(config_of(None, study, strategies=["none"]))
    with clone.failing("table"):
        assert "are outdated" in clone.snakemake(succeeds=False)
    assert table.read_bytes() == before
    with pytest.raises(UserError, match=r"acceptance\.parquet is outdated"):
        care_eval.load(tmp_path / "results/test").table("acceptance")
    clone.snakemake()
    assert set(care_eval.load(tmp_path / "results/test").table("acceptance")["strategy"]) == {"none"}
    assert kept_in(tmp_path) == []


def test_a_ledger_replaces_only_what_it_wrote(tmp_path, capsys):
    ledger, file = Ledger.of_study(Layout(tmp_path), ""), tmp_path / "a.txt"
    for own, text in (("mine", "one"), (None, "two"), ("edited", "three")):
        if own:
            file.write_text(own)
        ledger.write(file, text)
    file.write_text("edited again")
    ledger.remove(file)
    found = {name: (tmp_path / name).read_text() for name in kept_in(tmp_path)}
    assert found == {"a.txt.kept-1": "mine", "a.txt.kept-2": "edited", "a.txt.kept-3": "edited again"}
    assert (file.exists(), capsys.readouterr().err.count(f"kept as {file}.kept-")) == (False, 3)
    file.mkdir()
    with pytest.raises(UserError, match="in the way of a file"):
        ledger.write(file, "four")
