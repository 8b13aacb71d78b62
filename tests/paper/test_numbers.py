import re

from support.cells import joined, made_up

from care_eval.analysis.contrasts import compute_matched_table
from care_eval.analysis.paired import BY_SEED
from care_eval.paper.exhibits import checked_names, chosen_rows
from care_eval.paper.numbers import numbers_text
from care_eval.report.names import strategy_name
from care_eval.study.exhibits import Exhibit


def tuned(winner, ppl, token_temp=1.0):
    rows = [
        made_up("none", 8, 8, [8], mauve=[0.5, 0.51, 0.53]),
        made_up(winner, 4, 8, [8], ppl=ppl, token_temp=token_temp),
    ]
    return joined(*rows).assign(trials=4, tuned_axis="token_temp", by_steps=False, samples_file=list("abcdef"))


def macros(cells, before="", names=None):
    names = checked_names(names or {}, cells, dict)
    text = numbers_text(cells, [compute_matched_table(cells, BY_SEED)], BY_SEED, names, before)
    return text, dict(re.findall(r"^\\caredef\{(.*?)\}\{(.*)\}$", text, re.MULTILINE))


def test_the_keys_stay_when_tuning_picks_another_winner():
    text, first = macros(tuned("random:fraction=0.3", 30))
    _, second = macros(tuned("random", 25, token_temp=0.85), text)
    assert (
        first.keys() == second.keys() > {"random/nfe-8/mauve/gap", "random/nfe-8/conclusion", "random/nfe-8/sentence"}
    )
    assert [each["random/nfe-8/ppl"] for each in (first, second)] == [r"\ensuremath{30.0}", r"\ensuremath{25.0}"]
    assert second["random/nfe-8/token_temp"] == r"\ensuremath{0.85}"


def test_a_conclusion_is_that_at_equal_compute_and_its_sentence_has_the_authors_name():
    cells = joined(
        made_up("none", 8, 8, mauve=[0.2, 0.21, 0.23], unmask_temp=0.5),
        made_up("none", 16, 16, mauve=[0.9, 0.91, 0.93], unmask_temp=0.5),
        made_up("random", 8, 16, unmask_temp=0.5),
    ).assign(samples_file=range(9))
    found = macros(cells, names={"random": "R&D"})[1]
    assert found["random/8-steps/conclusion"] == "worse"
    assert found["random/8-steps/sentence"].startswith(
        r"At 16 passes and unmasking temperature 0.5, R\&D is worse than No remasking in MAUVE (0.50"
    )
    assert "none/8-steps/conclusion" not in macros(cells[cells["strategy"] == "none"])[1]


def test_an_article_that_names_a_winners_settings_still_compiles():
    before = '% Keys: {"named": [], "shared": {"token_temp": "1.0"}}'
    found = macros(tuned("random:fraction=0.3", 30), before)[1]
    assert found["random:fraction=0.3/nfe-8/ppl"] == found["random/nfe-8/ppl"]


def test_a_methods_name_chooses_and_names_all_of_its_settings():
    own = ["random", "random:fraction=0.3", "random:on=margin", "random:fraction=0.3,on=margin"]
    cells = joined(*(made_up(name, 8, 8, seeds=[1]) for name in ("none", *own)))
    for name, kept in (("random", own[:2]), ("random:fraction=0.15", own[:1])):
        assert list(chosen_rows(cells, Exhibit(of="cells", strategies=[name]), dict, strict=True)["strategy"]) == kept
    written = {"random": "A", "random:on=margin": "B"}
    names = checked_names(written, cells, dict)
    assert [strategy_name(text, names) for text in own] == ["A", "A (fraction 0.3)", "B", "B (fraction 0.3)"]
    names = checked_names(written, cells.assign(trials=2), dict)
    assert [strategy_name(text, names) for text in own] == ["A", "A", "B", "B"]
