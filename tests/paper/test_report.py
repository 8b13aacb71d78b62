"""The report of the study `paper`, from made-up cells."""

import re

import pypdfium2
import pytest
from support.figures import CODE_NAME
from support.latex import require_latex
from support.stand_in_study import stand_in_paper

import care_eval

TABLES = [
    *("Each method’s score and cost", "Nominal steps against", "Each strategy within each budget", "All strategies"),
    *("Quality by strategy", "Each strategy against", "The effects of", "Quality against the share", "HumanEval"),
    *("Each seed’s MAUVE", "GSM8K", "HellaSwag", "The share of texts", "Models side by side"),
]
FIGURES = [
    *("Each method’s quality", "The rules", "Counted passes", "Perplexity against MAUVE, with", "MAUVE against"),
    *("The state of each position", "Perplexity against MAUVE, beside", "The effect of", "Each step’s remasks"),
    *("Diversity", "Each strategy’s profile"),
]


@pytest.mark.slow
def test_it_opens_with_the_conclusions_and_has_the_papers_tables_and_figures_in_order(tmp_path):
    require_latex()
    # Its other models and its second corpus add only further rows and panels.
    stand_in_paper(tmp_path, lambda own: own.model.name.startswith("llada-8b") and own.corpus.task != "lm1b_prefix")
    report = pypdfium2.PdfDocument(care_eval.load(tmp_path).paper(report=True)[-1])
    text = " ".join(word for page in report for word in page.get_textpage().get_text_range().split())
    assert text.startswith("The study paper Conclusions")
    for kind, openings in (("Table", TABLES), ("Figure", FIGURES)):
        places = [re.search(rf"{kind} {n}\. {opening}", text) for n, opening in enumerate(openings, start=1)]
        assert [opening for opening, place in zip(openings, places, strict=True) if not place] == []
        assert places == sorted(places, key=re.Match.start)
    assert CODE_NAME.findall(text) == []
