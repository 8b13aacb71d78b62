"""What the site hands out to be run: each command as it is given, and the Submit form's config."""

import json
import shlex
import subprocess
from contextlib import chdir

import pytest
from playwright.sync_api import expect
from support.browser import at_both_widths, copied, in_both_browsers, open_tab, saved

from care_eval.errors import UserError
from care_eval.study.strategies import parse_strategy
from care_eval.verify.submissions.document import read_model_config

pytestmark = pytest.mark.xdist_group("browser")


def arguments_of(command):
    """As a shell splits it. It fails if the text is more than one command."""
    script = f"care-eval() {{ printf '%s\\0' \"$@\"; echo; }}\n{command}"
    (line,) = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines()
    return line.split("\0")[:-1]


def open_form(page, study="roberta"):
    """Gives the config that it starts with. The tests share one tab, which keeps what was typed."""
    page.evaluate("draft.fields.clear()")
    page.visit("submit", study)
    return json.loads(copied(page)[0])


def fault(page, field):
    return page.locator(f"[id='{field}-fault']").text_content()


def test_every_button_of_every_model_holds_one_command_that_runs(page, command, tmp_path):
    texts = []
    for model in page.evaluate("SITE.models.map(({name}) => name)"):
        page.evaluate("page => { location.hash = address('models', {page}); follow(); }", model)
        texts += copied(page)
    assert len(texts) > 20
    with chdir(tmp_path):
        for text in dict.fromkeys(texts):
            status, _, errors = command(*arguments_of(f"{text} --dry_run"))
            assert status == 0, (text, errors)
    assert list(tmp_path.iterdir()) == []


@at_both_widths
def test_a_command_asks_for_the_authors_files_and_then_names_the_stored_cells(page, site, command):
    page.visit("leaderboard", "nets")
    page.locator(".origin a").first.click()
    expect(page.locator(".code button")).to_be_disabled()
    page.get_by_label("the author's first net").fill(str(site.folder / "first net"))
    assert copied(page) == []
    page.get_by_label("the author's gpt2").fill(str(site.folder / "gpt2"))
    (text,) = copied(page)
    _, output, errors = command(*arguments_of(f"{text} --dry_run --outputs {shlex.quote(str(site.folder / 'nets'))}"))
    assert "stored, 0 to generate" in output, errors


@in_both_browsers
def test_the_form_says_what_is_wrong_at_the_field_and_saves_nothing_until_it_is_mended(page, site):
    open_form(page)
    mistakes = [
        ("checkpoint", "", "checkpoint", "Name a checkpoint"),
        ("checkpoint", "markvo", "checkpoint", "Did you mean markov?"),
        ("checkpoint", "roberta-base=x", "checkpoint", "After the ="),
        ("checkpoint", "gpt2", "checkpoint", "does not write by filling masks"),
        ("checkpoint", "sm-dream-7b", "checkpoint", "needs the adapter"),
        ("checkpoint", "markov", "join", "would land on another board"),
        ("set.fraction", "7", "set.fraction", "must be above 0 and at most 1"),
        ("set.fraction", "0,2", "set.fraction", "needs a number"),
        ("nfe", "16.5", "nfe", "whole numbers from 1 to 8192"),
        ("flops", "300", "flops", "from 1e6 to 1e18"),
        ("code", "example.org", "code", "https://"),
    ]
    for field, text, marked, said in mistakes:
        box = page.locator(f"[id='{field}']")
        before = box.input_value()
        box.fill(text)
        assert said in fault(page, marked)
        page.locator("#save-config").press("Enter")
        expect(page.locator(f"[id='{marked}']")).to_be_focused()
        assert "checkpoint_id" not in page.locator("main").text_content()
        box.fill(before)
        assert page.locator("[aria-invalid=true]").count() == 0
    page.locator("#strategy").select_option("wino")
    assert "it is an encoder" in fault(page, "strategy")
    page.locator("#strategy").select_option("random")
    page.locator("[id='set.fraction']").fill("0.3")
    page.locator("#submitter").fill('A "quoted" [1, 2]')
    config = read_model_config(saved(page, "#save-config").path())
    (task,), scorers = config.evaluation.tasks, (config.evaluation.evaluator, config.evaluation.featurizer)
    assert (task.name, task.prefix_tokens, task.generate_tokens, task.samples) == ("sotu_prefix", 10, 16, 108)
    assert (scorers, config.submission_metadata.submitter) == (("distilgpt2",) * 2, 'A "quoted" [1, 2]')
    assert config.strategy.name == "random:fraction=0.3"
    assert (config.evaluation.nfe_sweep, config.evaluation.steps_sweep) == ((16,), (8, 16))
    page.locator(".code button").first.press("Enter")
    assert '"checkpoint_id"' in page.evaluate("String(getSelection())")


@in_both_browsers
def test_the_form_suits_the_board_takes_a_typed_name_and_keeps_names_out_of_the_address(page):
    config = open_form(page, "checked")
    # This board has only a step count, which costs its baseline as many passes.
    assert (config["model"]["checkpoint_id"], config["evaluation"]["nfe_sweep"]) == ("markov", [8])
    page.locator("#strategy").press_sequentially("threshold")
    expect(page.locator(".field:has([id='set.tau'])")).to_contain_text("Left empty, a budget chooses it")
    page.locator("#submitter").fill("Ada")
    page.reload()
    config = json.loads(copied(page)[0])
    assert (config["strategy"]["name"], config["submission_metadata"]["submitter"]) == ("threshold", "Ada")
    open_tab(page, "Leaderboard")
    assert "Ada" not in page.url


def test_the_form_admits_just_the_settings_that_the_program_does(page):
    texts = ["0", "-1", "0.5", "1", "1.5", "2", "7", "1e3", "1e999", "", "x", "true"]
    judge = """texts => SITE.offers.strategies.flatMap(({name, settings}) => settings.flatMap(setting =>
        texts.map(text => [`${name}:${setting.name}=${text}`, !settingFault(setting, text)])))"""
    verdicts = dict(page.evaluate(judge, texts))
    assert len(verdicts) > 400
    for text, is_admitted in verdicts.items():
        try:
            parse_strategy(text).canonical()
            refusal = ""
        except UserError as error:
            refusal = str(error)
        # Settings that clash with each other are left to the dry run.
        assert is_admitted == (not refusal or "t_off must be below" in refusal), text


@pytest.mark.usefixtures("jobs_in_process")
def test_its_config_and_commands_lead_to_a_conclusion_at_equal_compute(page, chromium, site, command, tmp_path):
    open_form(page, "checked")
    text, *commands = copied(page)
    config = json.loads(text)
    # Neither decides the board.
    config["evaluation"] |= {"unmask_temp_sweep": [0.25], "seeds": [42]}
    (tmp_path / "model_config.json").write_text(json.dumps(config))
    folder = tmp_path / "submissions/markov-high_entropy"
    with chdir(tmp_path):
        for words in map(arguments_of, commands):
            if words[0] == "verify":
                folder.mkdir(parents=True)
                for name in ("submission.json", "submission_evidence"):
                    (tmp_path / name).rename(folder / name)
            further = {"run": ["--products", "cells"], "bundle": []}.get(
                words[0], ["--receipts", tmp_path / "receipts"]
            )
            status, output, errors = command(*words, *further)
            assert status == 0, (words, output, errors)
            assert "Contradiction" not in errors
    assert "markov-high_entropy: 3 cells, verified" in output
    results = json.loads((folder / "submission.json").read_text())["results"]
    spent = {result["strategy"]: result["metrics"]["nfe"]["mean"] for result in results if result["budget"]}
    # 2T - W + 1 passes, at the 4 steps that fit.
    assert spent == {"none": 8, "high_entropy": 8}
    with chromium.new_page(offline=True) as built:
        built.goto(f"{(tmp_path / 'site/index.html').as_uri()}#leaderboard?board={site.boards['checked']}")
        answer = built.locator(".answer")
        expect(answer).to_contain_text("a budget of 8 passes")
        expect(answer.locator(".concluded")).to_contain_text("high_entropy")
        expect(answer).not_to_contain_text("at equal compute:")
