import re

import pytest
from support.studies import Study, care_eval

from care_eval import sample
from care_eval.api.texts import _chain
from care_eval.stages.report.draw import draw_page
from care_eval.stages.report.inputs import StudyTables

TALKER = """
import pdb

from care_eval import RemaskingStrategy


class Talker(RemaskingStrategy):
    stop = "never"

    def select(self, logits, history, step):
        print("talking at", step)
        if self.stop == "builtin":
            breakpoint()
        if self.stop == "pdb":
            pdb.set_trace()
        return self.worst(7 - self.confidence)
"""


@pytest.fixture
def talker(tmp_path):
    (tmp_path / "talker.py").write_text(TALKER)
    return tmp_path / "talker.py"


def test_it_shows_each_commit_and_remask_with_its_token_and_scores(command, talker, monkeypatch):
    arguments = "trace", "--plugin", talker, "--strategy", "Talker:fraction=0.3", "--prompt", "We must", "--steps", 6
    status, text, _ = command(*arguments)
    lines = re.findall(r"^  ([+-]) +(\d+) ' (\S+)' +p (\S+)(?:  score (\S+))?$", text, re.MULTILINE)
    canvas = {}
    for mark, position, token, probability, score in lines:
        if mark == "-":
            assert canvas.pop(int(position)) == token
            assert float(score) == pytest.approx(7 - float(probability), abs=0.002)
        else:
            canvas[int(position)] = token
    remasks = sum(line[0] == "-" for line in lines)
    assert (status, remasks > 0, "talking at 5" in text, "\x1b" in text) == (0, True, True, False)
    assert f"We must {' '.join(canvas[place] for place in range(16))}\nPasses: 12. Remasks: {remasks}." in text
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert re.search(r"\x1b\[32m  \+.*\x1b\[31m  -", command(*arguments)[1], re.DOTALL)


def test_a_commits_probability_is_the_models():
    (traced,) = sample("markov", "left_to_right", "we must", steps=4, generate_tokens=4)
    path = [*_chain().read("must"), *traced.token_ids]
    assert [change.probability for change in traced.changes] == pytest.approx(
        _chain().transitions[path[:-1], path[1:]], 1e-4
    )


def test_in_a_study_a_print_goes_to_the_log_and_a_debugger_says_to_use_trace(tmp_path, talker):
    flags = "--model markov --tasks sotu_prefix --steps 4 --unmask_temp 0 --seeds 1 --samples 2 --generate_tokens 8"
    strategies = "--strategy", "Talker:stop=never/builtin/pdb", "--products", "cells"
    done = care_eval("run", *flags.split(), *strategies, "--plugin", talker, "--outputs", tmp_path / "out")
    assert done.returncode == 2
    assert len(re.findall(r"stopped at a debugger in select, line 1\d.*care-eval trace", done.stderr)) == 2
    (log,) = (tmp_path / "out/logs/generate").rglob("*.log")
    assert "talking at 3" in log.read_text()


@pytest.mark.parametrize("figure", ["token_stability", "replacement_rate"])
def test_figures_of_traces_show_a_users_strategy_and_name_what_they_leave_out(tmp_path, talker, figure):
    strategies = ["none", "high_entropy", "random", "agreement", "margin", "twin:high_entropy", "Talker"]
    grids = [{"strategies": strategies}, {"strategies": ["Talker:fraction=0.5"], "steps": [4]}]
    base = Study(tmp_path).jobs.config.studies["test"].grids[0].model_dump(exclude_none=True)
    study = Study(tmp_path, {"plugins": [str(talker)]}, {"grids": [base | grid for grid in grids]}).score()
    page = draw_page(StudyTables(study.layout, study.plan.record), figure)
    texts = [" ".join(each.get_text().split()) for each in page.findobj(lambda each: hasattr(each, "get_text"))]
    assert "Talker" in texts
    assert "not run here: Talker (fraction 0.5)." in page.get_label()
    assert ("for want of room: Agreement and Margin." in page.get_label()) == (figure == "token_stability")
