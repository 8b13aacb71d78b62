"""`care-eval lm-eval`: lm-evaluation-harness's own command, with the model `care_eval` registered."""

import json
import sys
from argparse import Namespace

from lm_eval.__main__ import cli_evaluate

from care_eval.errors import UserError
from care_eval.lm_eval_model import CareEvalLM


def execute(arguments: Namespace) -> None:
    if any(flag.replace("-", "_").startswith("__confirm") for flag in arguments.rest):
        raise UserError(
            "lm-eval would run generated code outside any sandbox. "
            "Use `care-eval run --tasks humaneval --allow_code_execution`."
        )
    sys.argv = ["lm-eval", *arguments.rest]
    cli_evaluate()
    if CareEvalLM.last is not None:
        print(f"Passes per request (NFE): {json.dumps(CareEvalLM.last.get_model_info()['nfe'])}")
