"""A study's samples with their scores, checked against its cells table."""

import numpy as np
import pytest

from care_eval.api.results import Results
from support.studies import CELL


def checked_samples(study, *further):
    """`study` is a `Results` or a scored `Study`, and `further` names more columns whose means are the cells'."""
    results = study if isinstance(study, Results) else Results(study.layout, "test")
    samples = results.samples()
    by_cell = samples.groupby(CELL)
    for cell in results.cells.to_dict("records"):
        rows = by_cell.get_group(tuple(cell[name] for name in CELL))
        if "accepted" in rows:
            assert rows["accepted"].mean() == pytest.approx(cell["acceptance"])
            rows = rows[rows["accepted"]]
            assert np.exp(np.average(np.log(rows["ppl"]), weights=rows["ppl_tokens"])) == pytest.approx(cell["ppl"])
        for name in ("entropy" if "accepted" in rows else "score", *further):
            assert rows[name].mean() == pytest.approx(cell[name], nan_ok=True)
    return samples
