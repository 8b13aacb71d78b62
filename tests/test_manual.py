"""The manual says what the product does. tests/cli/test_demo.py runs the README's commands."""

import re
import shlex
import shutil
from contextlib import chdir

import pandas as pd
import pytest
import yaml
from PIL import Image
from support.figures import faults
from support.manual import PAGES, assert_printed, blocks, follow
from support.paths import ROOT
from support.studies import Clone

from care_eval.cli import main as care_eval
from care_eval.cli import pb
from docs import generate


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Those that GitHub makes of headings, and those that are written out."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    written = set(re.findall(r'<a id="(.*?)">', prose(page)))
    return written | {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in targets]


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        (page.name, file.name, anchor)
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {file for file, _ in links(readme)}


def test_every_command_in_the_manual_has_flags_that_exist():
    parsers = {"care-eval": care_eval.build_parser(), "pb": pb.build_parser()}
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if re.match(r"(care-eval|pb) (?!lm-eval)", line)]
    assert len(commands) > 30
    for program, *arguments in commands:
        parsers[program].parse_args(arguments)


@pytest.mark.parametrize("name", ["commands.md", "configuration.md", "strategy-list.md"])
def test_a_reference_page_is_that_of_the_declarations(name):
    assert (ROOT / "docs" / name).read_text() == generate.pages()[name], "Run `make docs`."


def test_the_picture_has_the_rules_that_the_workflow_runs(tmp_path):
    Clone(tmp_path).snakemake(f"figures/{generate.PICTURED}/workflow.pdf")
    with Image.open(generate.PICTURE) as picture:
        assert picture.info[generate.GRAPH_KEY] == generate.rule_graph(tmp_path), "Run `make docs`."


def test_the_picture_says_what_it_needs(tmp_path):
    with pytest.raises(SystemExit, match=r"needs figures/demo/workflow\.pdf\. Run `make docs`"):
        generate.write_picture(tmp_path)


def test_the_developers_page_names_every_rule():
    source = "".join(file.read_text() for file in (ROOT / "workflow/rules").glob("*.smk"))
    rules = set(re.findall(r"^(?:rule|checkpoint) (\w+):", source, re.MULTILINE))
    section = prose(ROOT / "docs/development.md").partition("## The workflow")[2]
    assert "generate_shard" in rules and rules <= set(re.findall(r"`(\w+)`", section))


def test_the_developers_page_names_files_and_classes_that_exist():
    page, package = (ROOT / "docs/development.md").read_text(), ROOT / "src/care_eval"
    examples = {"protocols/answers/capitals_task.py"}
    paths = set(re.findall(r"^[\w/]+\.\w+(?=  )|(?<=`)[\w.]+/[\w./]*(?=`)", page, re.MULTILINE)) - examples
    assert "scripts/jobs.py" in paths and "decoding/loop.py" in paths
    assert not [path for path in paths if not (ROOT / path).exists() and not (package / path).exists()]
    source = "".join(file.read_text() for file in package.rglob("*.py"))
    classes = set(re.findall(r"`((?:[A-Z][a-z]+)+)[`(]", page))
    assert "Cell" in classes and classes <= set(re.findall(r"^class (\w+)", source, re.MULTILINE))


@pytest.mark.parametrize("name", ["protocol", "strategies", "statistics", "cluster", "downstream"])
def test_a_pages_first_command_prints_what_it_shows(name, command, tmp_path):
    page = f"docs/{name}.md"
    shutil.copy(ROOT / "config.yaml", tmp_path)
    shutil.copytree(ROOT / "results/calibration", tmp_path / "results/calibration")
    with chdir(tmp_path):
        status, output, _ = command(*shlex.split(blocks(page, "sh")[0])[1:])
    assert status == 0
    assert_printed(blocks(page, "text")[0], output)


def test_the_pages_quote_the_results_that_a_clone_has(capsys):
    assert_printed(blocks("docs/metrics.md", "text")[0], (ROOT / "results/calibration/summary.txt").read_text())
    with chdir(ROOT):
        exec(blocks("docs/outputs.md", "python")[0], {})
    assert_printed(blocks("docs/outputs.md", "text")[0], capsys.readouterr().out)


def test_the_first_study_prints_what_its_page_shows_from_flags_a_config_and_python(tmp_path, capsys):
    (config,) = blocks("docs/first-study.md", "yaml")
    Clone(tmp_path, yaml.safe_load(config))
    printed = follow("".join(blocks("docs/first-study.md", "sh")), tmp_path)
    # MAUVE's k-means can settle elsewhere on another processor.
    assert_printed("".join(blocks("docs/first-study.md", "text")), printed, varying=r"-?0\.\d{3,}")
    assert len(pd.read_parquet(tmp_path / "out/tables/cells.parquet")) == 6
    assert (tmp_path / "results/mine/tables/compute_matched.md").is_file()

    follow("".join(blocks("docs/paper.md", "sh")), tmp_path)
    (article,) = blocks("docs/paper.md", "latex")
    assert all((tmp_path / f"{part}.tex").is_file() for part in re.findall(r"\\input{(.*?)}", article))
    keys = re.findall(r"\\caredef{(.*?)}", (tmp_path / "out/paper/numbers.tex").read_text())
    assert set(re.findall(r"\\care{(.*?)}", article)) <= set(keys)

    with chdir(tmp_path):
        exec("".join(blocks("docs/python.md", "python")), {"__name__": "notebook"})
    assert_printed("".join(blocks("docs/python.md", "text")), capsys.readouterr().out)
    assert (tmp_path / "pareto.png").is_file()


def test_the_tutorial_leads_from_the_strategy_through_tuning_to_one_table_against_four_baselines(tmp_path):
    page = "docs/tutorial.md"
    (strategy,) = blocks(page, "python")
    assert len(strategy.splitlines()) <= 20
    (tmp_path / "regret.py").write_text(strategy)
    printed = follow("".join(blocks(page, "sh")), tmp_path, HF_HUB_OFFLINE="1")
    trials = pd.read_parquet(tmp_path / "out/tables/tuning.parquet").groupby("method")
    assert trials.size().to_dict() == {"regret": 8, "none": 2, "high_entropy": 4, "remdm_cap": 4, "p2": 4}
    assert trials["steps"].max()[["none", "regret"]].tolist() == [16, 8]
    assert len(pd.read_parquet(tmp_path / "out/tables/cells.parquet")) == 5
    assert len(re.findall(r"& (win|loss|inconclusive)", (tmp_path / "verdicts.tex").read_text())) == 4
    assert faults(tmp_path / "out/figures/tuning.pdf") == []
    assert blocks(page, "text")[0] in printed
    assert_printed(blocks(page, "text")[-1], printed)
    assert "by 250 documents" in printed and (tmp_path / "curve/figures/curves.pdf").is_file()
    rows = re.findall(r"^\| (\S+ \| 0\.\d+ .*) \|$", prose(ROOT / page), re.MULTILINE)
    assert len(rows) == 4
    assert_printed("\n".join(rows).replace("|", "..."), printed)
