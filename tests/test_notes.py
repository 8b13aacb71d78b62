from string import Formatter

import pytest
from support.cells import made_up

from care_eval.analysis.cells import cells_table
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.views import setting_views
from care_eval.notes import FLAGS, WORDING, note, note_columns, notes_of

#: As release 0.1.0 stored them.
RELEASED = {
    "endings_differ": "endings differ: 100% of the texts and 4% of the references end a sentence, so read mauve_pooled",
    "lengths_differ": "lengths differ: the texts average 10 tokens, the references 40",
    "nothing_remasked": (
        "nothing was remasked: the canvas is too short, fills during the warm-up, or has no token to doubt"
    ),
    "missing_modules": "2 of 2 programs fail for want of a module in the sandbox: sympy",
    "identical_samples": "samples identical to none at 24 steps and unmask_temp 0",
}


def flags(**columns):
    return setting_views(made_up("none", 8, 8, nfe_min=8, nfe_max=8, **columns).assign(saturated=False), BY_SEED)[
        0
    ].flags


@pytest.mark.parametrize("code", RELEASED)
def test_a_released_sentence_gives_the_flag_that_its_code_gives(code):
    values = {name: 1 for _, name, _, _ in Formatter().parse(WORDING[code]) if name}
    old = flags(notes=f"40 scored, 10 empty and 0 not English; {RELEASED[code]}")
    assert old == flags(**note_columns([note(code, **values)])) == [f"3 of 3 cells {FLAGS[code]}."]


def test_a_flag_goes_by_the_code_whatever_the_sentence_says(monkeypatch):
    monkeypatch.setitem(WORDING, "lengths_differ", "too short")
    assert len(flags(**note_columns([note("lengths_differ")]))) == 1
    assert flags(**note_columns(["lengths differ, says a plug-in"])) == []


def test_a_note_is_read_back_whole_with_its_values():
    (read,) = notes_of(note_columns([note("too_few_texts", texts=5, references=6, needed=20)]))
    assert read == "too few texts (5 against 6; 20 a side needed)"
    assert (read.code, read.values["references"]) == ("too_few_texts", 6)


def test_released_notes_keep_their_text_and_the_parts_that_submissions_list():
    text = "no MAUVE: too few texts (5 against 5; 20 a side needed); no mauve_human: (5; 20 a side needed)"
    old = made_up("none", 8, 8, seeds=[1], notes=text)
    for cells in (old, cells_table(old)):
        assert cells["notes"][0] == text
        assert notes_of(cells.iloc[0]) == text.split("; ")
