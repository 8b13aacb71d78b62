"""What a site holds, without a browser."""

import csv
import io
import shlex
import shutil
from bisect import bisect_right
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import sites
from support.paths import ROOT
from support.sites import MARKUP, read_script
from support.studies import GRID, Study
from support.submissions import config_for, edit_table
from transformers import AutoTokenizer

from care_eval.planning.products import find_product
from care_eval.report.latex import as_caption
from care_eval.report.printed import printed_table
from care_eval.report.tables import as_csv, as_markdown, readable_table
from care_eval.site.boards import measured_boards, reported_boards
from care_eval.site.build import submission_sources, write_site
from care_eval.site.commands import reproduction
from care_eval.site.content import board_content
from care_eval.site.entries import Results
from care_eval.site.equalizer import equalize
from care_eval.site.samples import SampleReader
from care_eval.site.sources import study_source
from care_eval.study.exhibits import Exhibit
from care_eval.verify.bundle import write_submission
from care_eval.verify.submissions.document import ModelConfig

pytestmark = pytest.mark.xdist_group("site")


def committed(study):
    return pd.read_parquet(ROOT / f"results/{study}/tables/cells.parquet")


def conclusions_on(board):
    return [each for entry in board.entries for own in entry.standings.values() for each in own.conclusions]


@pytest.fixture(scope="module")
def few():
    return committed("roberta").query("steps == 8 and unmask_temp == 0 and strategy == 'none'")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study(tmp_path_factory.mktemp("study"), nfe=[8], unmask_temp=[0, 0.25]).score()


def test_results_made_differently_are_on_different_boards(few):
    changes = dict.fromkeys(("evaluator", "featurizer", "corpus", "corpus_revision"), "gpt2") | {"task": "lm1b_prefix"}
    changes |= dict.fromkeys(("prefix_tokens", "generate_tokens", "n", "mauve_buckets", "token_temp"), 7)
    sources = {"as run": few} | {name: few.assign(**{name: value}) for name, value in changes.items()}
    assert [[run.source for run in board.runs] for board in measured_boards(sources)] == [[name] for name in sources]


def test_other_models_share_a_board_unless_the_scorer_is_only_a_folders_name(few):
    other = few.assign(model="another", setup="1", mauve_buckets=few["mauve_buckets"].astype(float))
    (board,) = measured_boards({"a": few, "b": other})
    assert [entry.model for entry in board.entries] == ["roberta-base", "another"]
    assert len(measured_boards({"a": few.assign(evaluator="final"), "b": other.assign(evaluator="final")})) == 2


def test_every_reported_number_is_shown_once_and_none_has_an_nfe():
    entries = [entry for board in reported_boards() for entry in board.entries]
    transcribed = pd.read_csv(ROOT / "src/care_eval/protocols/prefix/reported.csv", comment="#")
    shown = [(entry.model, name, number.mean) for entry in entries for name, number in entry.metrics.items()]
    assert sorted(shown) == sorted(transcribed[["model", "metric", "value"]].itertuples(index=False, name=None))
    assert equalize(entries) is None


def test_the_equalizer_follows_the_counts_and_its_estimates_are_near_the_protocols_formula():
    def afforded(cells):
        made = Results("a", cells).entries
        entries, equalizer = {entry.id: entry for entry in made}, equalize(made)
        return {
            (entries[cheapest].strategy, budget): (entries[run.entry].steps, run.status, run.estimated_steps)
            for cheapest, runs in equalizer.series.items()
            for budget, run in zip(equalizer.budgets, runs, strict=True)
            if run is not None
        }

    cells = committed("calibration").query("unmask_temp == 0.1 and strategy in ('none', 'high_entropy')")
    found = afforded(cells)
    assert found["none", 256] == (128, "saturated", None)
    assert found["high_entropy", 128] == (64, "under budget", 74)
    assert (found["high_entropy", 219], ("high_entropy", 108) in found) == ((128, "matched", None), False)
    estimates = {budget: steps for (name, budget), (*_, steps) in found.items() if name != "none" and steps}
    assert len(estimates) > 50
    for budget, steps in estimates.items():
        assert abs(steps - max(t for t in range(1, 427) if 2 * t - 3 * t // 10 + 1 <= budget)) <= 1
    doubled = afforded(cells.assign(nfe=2 * cells["nfe"]))
    assert doubled["high_entropy", 220] == (64, "matched", None)


def test_any_budget_between_two_of_the_equalizers_has_the_lower_ones_runs_and_a_twin_is_saturated():
    made = Results("a", committed("calibration").query("unmask_temp == 0.25")).entries
    entries, equalizer = {entry.id: entry for entry in made}, equalize(made)
    statuses = {}
    for budget in range(1, 600):
        place = bisect_right(equalizer.budgets, budget) - 1
        for cheapest, runs in equalizer.series.items():
            name, run = entries[cheapest].strategy, runs[place] if place >= 0 else None
            within = [entry.nfe for entry in made if entry.strategy == name and entry.nfe <= budget]
            statuses[name, budget] = run and run.status
            if not name.startswith("twin"):
                assert (run and entries[run.entry].nfe) == max(within, default=None)
            if run:
                assert (run.status == "matched") == (budget - entries[run.entry].nfe <= max(1, 0.05 * budget)) or (
                    run.status == "saturated"
                )
    # At 128 and at 256 steps it spends 45 passes.
    assert {statuses["twin:high_entropy", budget] for budget in range(47, 600)} == {"saturated"}
    assert statuses["twin:high_entropy", 40] == "under budget"


def test_a_conclusion_brings_the_temperature_at_which_the_baseline_gets_its_gain():
    cells = committed("calibration").query("strategy == 'none' or (strategy == 'high_entropy' and steps == 74)")
    concluded = conclusions_on(*measured_boards({"a": cells}))
    assert {(each["conclusion"], each["free_at"]) for each in concluded} == {("trade-off", "unmask_temp 0.5")}


def test_a_run_by_steps_stands_at_a_budget_that_it_spends_unless_its_strategy_was_run_for_it():
    cells = committed("calibration").query("unmask_temp == 0 and steps in (74, 127, 128)")
    (board,) = measured_boards({"a": cells.query("strategy in ('none', 'random', 'random_order', 'high_entropy')")})
    at_budget = [entry for entry in board.entries if "NFE 128" in entry.standings]
    steps = sorted((entry.strategy, entry.steps) for entry in at_budget)
    assert steps == [("high_entropy", 74), ("none", 128), ("random", 127), ("random_order", 128)]
    standings = next(entry.standings for entry in at_budget if entry.strategy == "random_order")
    assert standings["NFE 128"].conclusions == standings["128 steps"].conclusions != []
    assert standings["NFE 128"].tests["mauve"]["verdict"] == "win"
    commands = board_content(board)["runs"][0]["commands"]
    assert not [line for line in commands if "random_order" in line and "--nfe" in line]


def test_a_run_for_one_budget_counts_for_another_studys_budget_that_it_meets():
    cells = committed("roberta").query("unmask_temp == 0 and strategy != 'high_entropy' and nfe == 16")
    cells = cells.assign(by_steps=False)
    (board,) = measured_boards({"a": cells, "b": cells.assign(budgets=[[17]] * len(cells))})
    assert [sorted(entry.standings) for entry in board.entries] == [["NFE 16", "NFE 17"]] * 4
    for entry in board.entries:
        assert entry.standings["NFE 16"].conclusions == entry.standings["NFE 17"].conclusions


def test_each_line_of_a_board_has_a_colour_of_its_own_and_each_run_a_command_or_a_reason(few):
    names = [*(f"mine_{number}" for number in range(14)), "random", "random:fraction=0.3"]
    (board,) = measured_boards({"a": pd.concat([few.assign(strategy=name) for name in names], ignore_index=True)})
    assert len({entry["color"] for entry in board_content(board)["entries"]}) == len(names)
    assert all(run["commands"] or run["caveats"] for each in reported_boards() for run in board_content(each)["runs"])


def test_the_equalizer_gives_a_tuned_method_one_row_whatever_settings_won_each_budget():
    cells = committed("roberta").query("unmask_temp == 0 and strategy == 'random' and steps != 15").assign(trials=4)
    cells = cells.assign(strategy=np.where(cells["steps"] == 8, "random", "random:fraction=0.2"))
    entries = Results("a", cells).entries
    assert (len(entries), len(equalize(entries).series)) == (2, 1)


def test_an_interval_stays_within_the_values_that_its_metric_can_have(few):
    [entry] = Results("a", few.assign(mauve=[0.99, 0.9, 0.96], self_bleu=[0.001, 0.01, 0.002])).entries
    reach = 4.302653 * np.std([0.99, 0.9, 0.96], ddof=1) / np.sqrt(3)
    assert (entry.metrics["mauve"].low, entry.metrics["mauve"].high) == (pytest.approx(0.95 - reach), 1)
    assert entry.metrics["self_bleu"].low == 0


def test_two_studies_in_folders_of_one_name_are_told_apart(study, tmp_path):
    one = study_source(study.layout.outputs)
    shown = write_site(tmp_path, [one, replace(one, id="other")], samples=0)
    assert [source.name for source in shown] == [one.name, f"{one.name} (2)"]


def test_a_submission_has_the_error_bars_and_conclusions_of_its_study_or_says_why_not(study, tmp_path):
    def shown(source):
        (board,) = measured_boards({"a": source.cells}, {"a": source.errors})
        errors = [(entry.metrics["ppl"].unit, entry.metrics["ppl"].se) for entry in board.entries]
        return errors, [each["sentence"] for each in conclusions_on(board)]

    declared = ModelConfig.model_validate(config_for(GRID))
    write_submission(study.layout, study.plan.record, declared, tmp_path / "sent/submission.json")
    (submitted,) = submission_sources(tmp_path / "sent", tmp_path / "receipts")
    errors, sentences = shown(submitted)
    assert (errors, sentences) == shown(study_source(study.layout.outputs))
    assert ({unit for unit, _ in errors}, len(sentences) > 0) == ({"document"}, True)
    (tmp_path / "sent/submission_evidence/store/unlisted").touch()
    (unread,) = submission_sources(tmp_path / "sent", tmp_path / "receipts")
    assert [line for line in unread.warnings if "only over seeds" in line]


def test_a_models_commands_name_exactly_the_cells_that_were_run(study, command):
    (board,) = measured_boards({"a": study.cells()})
    (line,) = reproduction(board.setting, board.entries)["commands"]
    arguments = shlex.split(line.replace("\\\n", ""))[1:]
    _, output, _ = command(*arguments, "--outputs", study.layout.outputs, "--dry_run")
    assert output.startswith("8 cells: 8 stored, 0 to generate.")


def test_names_in_a_command_stay_single_arguments(few):
    (board,) = measured_boards({"a": few.assign(model="--plugin=x; $(touch y)", corpus="my corpus.txt@12ab")})
    made = reproduction(board.setting, board.entries)
    arguments = shlex.split(made["commands"][0].replace("\\\n", ""))
    assert arguments[arguments.index("--model") + 1] == "path/to/--plugin=x; $(touch y)"
    assert arguments[arguments.index("--data") + 1] == "path/to/my corpus.txt"
    assert list(made["files"].values()) == ["--plugin=x; $(touch y)", "my corpus.txt"]


def test_a_networks_replay_has_its_tokens(tmp_path, masked_lm, gpt2):
    study = Study(tmp_path, None, {"evaluator": str(gpt2), "featurizer": "ngram"}, models=[str(masked_lm)]).score()
    source = study_source(tmp_path)
    samples = SampleReader(source, 3).read(source.cells.to_dict("records")[0])
    stored = study.samples().query("strategy == 'none'").set_index("prompt_id")
    assert len(samples) == 3
    for sample in samples:
        assert len(sample["tokens"]) == 12
        assert "".join(sample["tokens"]).startswith(stored.loc[sample["prompt_id"], "text"])
    (sample,) = SampleReader(source, 1).read(source.cells.to_dict("records")[1])
    events = (
        study.samples().query(f"strategy == 'high_entropy' and prompt_id == {sample['prompt_id']}")["events"].item()
    )
    tokenizer = AutoTokenizer.from_pretrained(masked_lm)
    assert sample["drafts"] == [tokenizer.decode([e["token"]]) for e in events if e["action"] == "remask"] != []


def test_a_rebuild_replaces_only_its_own_files_and_shows_no_other_samples(study, tmp_path, command):
    outputs, into = tmp_path / "outputs", tmp_path / "site"
    shutil.copytree(study.layout.outputs, outputs)
    with chdir(tmp_path):
        assert command("site", "--samples", 2)[0] == 0
        (into / "CNAME").write_text("example.org")
        before = {file: read_script(file) for file in into.glob("assets/samples/*/*.js")}
        assert {len(samples) for samples in before.values()} == {2}
        edit_table(outputs / "store" / study.cells()["samples_file"][0], lambda rows: rows[::-1])
        status, output, _ = command("site")
    assert (status, f"The samples of 1 of {len(before)} cells were not at hand" in output) == (0, True)
    assert sum(file.exists() for file in before) == len(before) - 1
    assert sorted(file.name for file in into.iterdir()) == [".nojekyll", "CNAME", "assets", "index.html"]


def test_mistakes_are_named_and_lose_nothing(tmp_path, command):
    (tmp_path / "index.html").write_text("mine")
    roberta = sites.clone_without_store(tmp_path)
    (tmp_path / "figures/roberta/pareto.pdf").write_text("no PDF")
    mistakes = {
        "is not from an earlier site": ["--outputs", roberta, "--into", tmp_path],
        "is a file": ["--outputs", roberta, "--into", tmp_path / "index.html"],
        "Give --outputs the folder": ["--outputs", tmp_path],
        "Give a folder of submissions": ["--submissions", tmp_path / "absent"],
        "must be at least 0": ["--samples", "-1"],
        "Cannot read the figure": ["--outputs", roberta],
    }
    for message, flags in mistakes.items():
        status, _, errors = command("site", "--into", tmp_path / "site", *flags)
        assert (status, message in errors) == (2, True), errors
    assert ((tmp_path / "index.html").read_text(), list((tmp_path / "site").iterdir())) == ("mine", [])


def test_a_file_that_is_no_submission_is_left_out_by_name(tmp_path, command):
    (tmp_path / "cheat.json").write_text('{"kind": "submission", "tier": "verified"}')
    status, _, errors = command("site", "--submissions", tmp_path, "--into", tmp_path / "site")
    assert (status, "Left out:" in errors and "cheat.json" in errors) == (0, True)
    assert [source["tier"] for source in read_script(tmp_path / "site/assets/data.js")["sources"]] == ["paper-reported"]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_field_of_an_exported_csv_is_a_formula_however_it_is_split(delimiter):
    names = [MARKUP, "a\r=1", "a\n+1", "a\t@A1", 'a;"=1"', " -1", "＝1"]
    exported = as_csv(pd.DataFrame({"=column": names}))
    fields = [field for row in csv.reader(io.StringIO(exported, newline=""), delimiter=delimiter) for field in row]
    assert len(fields) > len(names)
    assert [field for field in fields if field.strip().startswith((*"=+-@＝",))] == []


def test_markup_stays_text_in_latex_and_markdown(few):
    text = "\\input{x} $a^^5c$ 5% #1 & _~\n\n# [a](javascript:b) <b>\x1b"
    cells = few.assign(model=text, strategy=text, notes=text)
    printed = printed_table(find_product("table", "cells"), cells, cells, Exhibit(of="cells", columns=["nfe", "notes"]))
    latex = (as_caption(printed.caption, "tab:cells") + printed.latex).replace(r"\allowbreak{}", "")
    markdown = as_markdown(readable_table("cells", cells))
    plain = (
        r"\textbackslash{}input\{x\} \$a\textasciicircum{}\textasciicircum{}5c\$ 5\% \#1 \& \_\textasciitilde{} "
        r"\# {[}a](javascript:b) \textless{}b\textgreater{}"
    )
    assert (r"\input" in latex, "^" in latex, "\x1b" in latex) == (False, False, False)
    assert latex.count(plain) == latex.count("javascript") == 3
    assert markdown.count(r" # \[a\](javascript:b) \<b\>") == markdown.count("javascript") == 5


def test_a_mean_over_fewer_seeds_says_so(few):
    [entry] = Results("a", few.assign(mauve=[0.5, None, 0.7])).entries
    assert (entry.metrics["mauve"].mean, entry.metrics["mauve"].seeds, entry.metrics["ppl"].seeds) == (0.6, 2, 3)


def test_a_folder_with_a_public_models_name_does_not_pass_for_it(tmp_path, masked_lm, gpt2):
    scorers = dict.fromkeys(("evaluator", "featurizer"), str(shutil.copytree(gpt2, tmp_path / "gpt2-xl")))
    cells = Study(tmp_path / "out", None, scorers, models=[str(masked_lm)], strategies=["none"]).score().cells()
    assert cells["evaluator"].str.fullmatch("gpt2-xl@[0-9a-f]{12}").all()
