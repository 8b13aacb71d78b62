"""`care-eval lm-eval`: lm-evaluation-harness's own command, with the model `care_eval` registered."""

import json
import os
import sys
from argparse import Namespace
from itertools import pairwise
from pathlib import Path

from lm_eval.__main__ import cli_evaluate

from care_eval.cli.config_file import read_yaml
from care_eval.errors import UserError
from care_eval.lm_eval_model import CareEvalLM

_CONSENT = "confirm_run_unsafe_code"


def execute(arguments: Namespace) -> None:
    words = [part for word in arguments.rest for part in word.split("=", 1)]
    configs = [Path(file) for flag, file in pairwise(words) if flag in ("--config", "-C")]
    if any(word.startswith("--confir") for word in words) or any(read_yaml(f).get(_CONSENT) for f in configs):
        raise UserError(
            "lm-eval would run generated code outside any sandbox. "
            "Use `care-eval run --tasks humaneval --allow_code_execution`."
        )
    # What its HumanEval scorer asks for before it runs anything.
    os.environ.pop("HF_ALLOW_CODE_EVAL", None)
    sys.argv = ["lm-eval", *arguments.rest]
    cli_evaluate()
    if CareEvalLM.last is not None:
        print(f"Passes per request (NFE): {json.dumps(CareEvalLM.last.get_model_info()['nfe'])}")
