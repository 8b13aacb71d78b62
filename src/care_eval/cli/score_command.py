"""`care-eval score`."""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from care_eval.api.texts import score
from care_eval.report.tables import Section, as_text
from care_eval.report.wording import cell_text
from care_eval.study.declarations.metric import metrics_of

_SHOWN = ["n", "n_accepted", *(metric.column for metric in metrics_of("texts"))]
_SHOWN.insert(_SHOWN.index("mauve") + 1, "mauve_sd")


def execute(arguments: Namespace) -> None:
    # Standard output is for the result, whatever a library prints.
    with redirect_stdout(sys.stderr):
        scores = score(arguments.generations, arguments.references, arguments.evaluator, arguments.featurizer)
    if arguments.json:
        print(json.dumps(scores, indent=1, allow_nan=False))
        return
    rows = [[name, cell_text(name, scores[name]), cell_text(name, scores.get(f"{name}_human"))] for name in _SHOWN]
    title = f"evaluator {scores['evaluator']}, featurizer {scores['featurizer']}"
    print(as_text([Section(title, ["metric", "generated", "human"], rows, [f"Notes: {scores['notes']}."])]))
