"""`care-eval score`."""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from care_eval.api.texts import score
from care_eval.report.tables import Section, as_text
from care_eval.report.wording import cell_text

_SHOWN = "n n_accepted acceptance mauve mauve_sd mauve_pooled mauve_unfiltered ppl self_bleu distinct_3 entropy"


def execute(arguments: Namespace) -> None:
    # Standard output is for the result, whatever a library prints.
    with redirect_stdout(sys.stderr):
        scores = score(arguments.generations, arguments.references, arguments.evaluator, arguments.featurizer)
    if arguments.json:
        print(json.dumps(scores, indent=1, allow_nan=False))
        return
    rows = [
        [name, cell_text(name, scores[name]), cell_text(name, scores.get(f"{name}_human"))] for name in _SHOWN.split()
    ]
    title = f"evaluator {scores['evaluator']}, featurizer {scores['featurizer']}"
    print(as_text([Section(title, ["metric", "generated", "human"], rows, [f"Notes: {scores['notes']}."])]))
