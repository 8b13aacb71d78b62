"""From a study with a plug-in and local data to a paper's parts and an anonymous archive, through Snakemake."""

import io
import re
import shutil
import zipfile

import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml
from support.checkpoints import sotu_texts
from support.figures import faults
from support.latex import overfull, require_latex
from support.paths import ROOT
from support.studies import GRID, Clone, modification_times

import care_eval
from care_eval.errors import UserError
from care_eval.paper.typeset import compile_tex, in_order, report_pdf
from care_eval.report.pages import write_pdf
from care_eval.study.layout import PACKAGE
from care_eval.verify.anonymity import Anonymiser

pytestmark = pytest.mark.xdist_group("paper")
PLANTED = ("alice_liddell", "wonder lab", "acct-4711")
PLUGIN = """
from care_eval import RemaskingStrategy


class Stale(RemaskingStrategy):
    name = "stale"
    patience = 3

    def select(self, logits, history, step):
        return self.worst(self.uniform())
"""
PAPER = {
    "names": {"stale": "σ-Stale (ours)"},
    "tables": {
        "main": {
            "of": "compute_matched",
            "strategies": ["stale", "none"],
            "columns": ["ppl", "verdict"],
            "width": "column",
        }
    },
    "figures": {
        "curve": {"of": "metrics_vs_nfe", "columns": "ppl", "strategies": ["none", "stale"], "width": "column"}
    },
}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    home = tmp_path_factory.mktemp(PLANTED[0]) / PLANTED[1]
    (folder := home / "clone").mkdir(parents=True)
    (home / "stale.py").write_text(PLUGIN)
    pd.DataFrame({"text": sotu_texts(400)}).to_json(home / "texts.jsonl", orient="records", lines=True)
    grid = GRID | {
        "strategies": ["none", "stale", "random"],
        "nfe": [12],
        "seeds": [42, 43],
        "data": str(home / "texts.jsonl"),
    }
    study = {
        "grids": [grid],
        "paper": PAPER,
        "products": ["compute_matched", "contrasts", "mauve_vs_nfe", "token_stability"],
    }
    made = Clone(folder, {"studies": {"own": study}, "plugins": [str(home / "stale.py")]})
    with (folder / "slurm/config.yaml").open("a") as profile:
        profile.write(f"default-resources:\n  slurm_account: {PLANTED[2]}\n")
    made.snakemake("latex", "archive", "site")
    return made


@pytest.fixture
def paper(clone):
    return clone.folder / "results/own/paper"


def test_the_chosen_table_has_its_rows_names_and_columns_and_fits_a_column(paper, tmp_path):
    text = (paper / "main.tex").read_text()
    assert re.findall(r"^(.*?) &", text, re.MULTILINE) == [
        "Method",
        r"$\sigma$-Stale (ours)",
        "No remasking",
        "Human",
    ]
    assert r"$\downarrow$" in text
    assert "NFE 12." in (paper / "main.caption.tex").read_text()
    assert overfull(tmp_path, [paper / "main.tex", paper / "main.caption.tex"], inches=3.25) == []
    assert b"/MediaBox [ 0 0 234 " in (paper / "curve.pdf").read_bytes()
    assert faults(paper / "curve.pdf") == []


def test_another_choice_rebuilds_its_own_file_and_nothing_else(clone, paper):
    before, config = (
        modification_times(clone.folder / "results"),
        yaml.safe_load((clone.folder / "config.yaml").read_text()),
    )
    config["studies"]["own"]["paper"]["figures"]["curve"]["strategies"] = ["none"]
    clone.configure(config)
    clone.snakemake("latex")
    changed = {
        file.name for file, time in modification_times(clone.folder / "results").items() if before.get(file) != time
    }
    assert {name for name in changed if name.endswith((".tex", ".pdf", ".parquet"))} == {
        "curve.pdf",
        "curve.caption.tex",
    }


def test_a_macro_gives_the_tables_number_and_a_wrong_key_stops_latex(clone, paper, tmp_path):
    row = pd.read_parquet(paper.parent / "tables/compute_matched.parquet").set_index("strategy").loc["stale"]
    numbers = (paper / "numbers.tex").read_text()
    assert rf"\caredef{{stale/nfe-12/ppl}}{{\ensuremath{{{row['ppl']:.1f}}}}}" in numbers
    assert rf"\caredef{{stale/nfe-12/ppl_se}}{{\ensuremath{{{row['ppl_se']:.1f}}}}}" in numbers
    assert r"\caredef{stale/8-steps/ppl/verdict}" in numbers
    assert rf"\caredef{{stale/nfe-12/conclusion}}{{{row['conclusion']}}}" in numbers
    assert "Stale (ours)" in numbers.partition("{stale/nfe-12/sentence}")[2].splitlines()[0]
    require_latex()
    for key in ("stale/nfe-12/ppl_se", "stale/nfe-13/ppl"):
        (tmp_path / "a.tex").write_text(
            rf"\documentclass{{article}}{numbers}\begin{{document}}\care{{{key}}}"
            r"\care{stale/nfe-12/sentence}\end{document}"
        )
        if "13" not in key:
            compile_tex(tmp_path / "a.tex")
    with pytest.raises(UserError, match="has no stale/nfe-13/ppl"):
        compile_tex(tmp_path / "a.tex")


def test_the_methods_have_every_default_and_cite_just_what_the_study_used(paper):
    text = (paper / "methods.tex").read_text().replace(r"\allowbreak{}", "")
    assert all(
        words in text for words in ("patience 3", "remasking (fraction 0.15)", "seeds 42 and 43", "Too few seeds")
    )
    cited = {key for keys in re.findall(r"\\cite\{(.*?)\}", text) for key in keys.split(",")}
    bibliography = (paper / "references.bib").read_text()
    assert cited == set(re.findall(r"^@\w+\{(.*),", bibliography, re.MULTILINE))
    assert ("MAUVE" in bibliography, "LLaDA" in bibliography) == (True, False)


def test_the_report_compiles_and_without_latex_says_what_to_install(clone, paper, monkeypatch):
    require_latex()
    clone.snakemake("pdf")
    assert (paper / "report.pdf").read_bytes().startswith(b"%PDF")
    assert PLANTED[0].encode() not in (paper / "report.pdf").read_bytes()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="apt install texlive"):
        report_pdf(None)


def test_the_report_has_the_papers_order():
    assert in_order("table", ("cells", "decoys", "anova", "nfe_audit")) == ["nfe_audit", "anova", "decoys"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--table", "compute_mached"], "compute_matched"),
        (["--table", "contrasts", "--strategy", "stael"], "stale"),
        (["--table", "contrasts", "--where", "steps=9"], "There are: 8"),
        (["--table", "contrasts", "--columns", "gapp"], "gap"),
        (["--table", "contrasts", "--into", "../up"], "cannot name a file"),
        (["--figure", "mauve_vs_nfe", "--columns", "ppl"], "its own metrics"),
        (["--figure", "curves", "--cost", "seconds"], "--timing"),
        (["--figure", "curves", "--cost", "flops"], "no count of FLOPs"),
        (["--table", "contrasts", "--cost", "nfe"], "A table has no cost"),
        (["--names", "stael=Ours"], "stale"),
        (["--figure", "curves", "--width", "1"], "from 2 to 12 inches"),
        (["--width", "column"], "either --table or --figure"),
    ],
)
def test_a_slip_in_a_choice_is_named(flags, said, paper, command):
    status, _, errors = command("paper", "--outputs", paper.parent, *flags)
    assert (status, said in errors) == (2, True), errors


def test_the_command_line_makes_the_same_table(paper, command):
    flags = [
        "--strategy",
        "stale",
        "none",
        "--columns",
        "ppl",
        "verdict",
        "--width",
        "column",
        "--names",
        "stale=σ-Stale (ours)",
    ]
    assert command("paper", "--outputs", paper.parent, "--table", "compute_matched", "--into", "again", *flags)[0] == 0
    assert (paper / "again.tex").read_text() == (paper / "main.tex").read_text()


def test_python_makes_the_same_files_and_the_same_figure(paper):
    study, names = care_eval.load(paper.parent), PAPER["names"]
    choices = {"strategy": ["stale", "none"], "columns": ["ppl", "verdict"], "width": "column", "names": names}
    assert study.paper(table="compute_matched", into="python", **choices) == [paper / "python.tex"]
    assert (paper / "python.tex").read_text() == (paper / "main.tex").read_text()
    choices |= {"columns": "ppl", "where": {"seed": 42}}
    figure, (file,) = study.figure("curves", **choices), study.paper(figure="curves", into="drawn", **choices)
    assert [text.get_text() for text in figure.legends[0].texts][:2] == ["No remasking", "σ-Stale (ours)"]
    write_pdf(written := io.BytesIO(), figure)
    assert written.getvalue() == file.read_bytes()
    with pytest.raises(UserError, match="columns"):
        study.figure("curves", colums="ppl")
    with pytest.raises(UserError, match="is an archive"):
        care_eval.load(paper.parent / "archive.zip").paper()


def readable(name, content):
    if not name.endswith(".parquet"):
        return content.decode(errors="replace")
    file = pq.ParquetFile(io.BytesIO(content))
    return f"{file.metadata.metadata} {file.read().to_pylist()}"


def naming(members, *planted):
    return sorted(name for name, content in members.items() if any(each in readable(name, content) for each in planted))


def test_no_planted_name_is_in_the_archive_or_the_site(clone):
    results, planted = clone.folder / "results", (*PLANTED, str(PACKAGE), str(ROOT))
    assert naming({str(file): file.read_bytes() for file in (results / "store").rglob("*.*")}, *planted)
    with zipfile.ZipFile(results / "own/archive.zip") as archive:
        assert naming({name: archive.read(name) for name in archive.namelist()}, *planted) == []
    assert naming({str(file): file.read_bytes() for file in (results / "own/site").rglob("*.*")}, *planted) == []


def test_a_reviewer_verifies_it_learns_what_a_rerun_lacks_and_reruns(clone, command, tmp_path):
    archive = clone.folder / "results/own/archive.zip"
    status, output, errors = command("verify", archive, "--outputs", tmp_path / "opened")
    assert status == 0, output + errors
    status, _, errors = command("verify", archive, "--rerun")
    assert status == 2
    assert all("texts.jsonl" in said and "stale.py" in said for said in (output, errors))
    data = shutil.copy(clone.folder.parent / "texts.jsonl", tmp_path)
    status, output, errors = command(
        "verify", archive, "--rerun", "--local", data, "--plugin", tmp_path / "opened/code/plugins/1/stale.py"
    )
    assert status == 0, output + errors


def test_what_cannot_be_taken_out_is_named_and_a_users_text_stays():
    hide, template = Anonymiser(), {"name": "t", "text": "/think/hard {question}"}
    given = {
        "source": "/home/a b/m.py",
        "template": template,
        "stop": ["/x/y"],
        "notes": ["2 lines of /home/a b/d.txt"],
    }
    assert hide.value(given) == given | {"source": "local/m.py", "notes": ["2 lines of local/d.txt"]}
    hide.value({"languagetool": "http://node7.uni.example:8081"})
    first, second = hide.what_remains({"code/plugins/1/m.py": b"open('/home/a b/weights')"})
    assert ("m.py names /home/a b" in first, "node7" in second) == (True, True)
