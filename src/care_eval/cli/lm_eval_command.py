"""`care-eval lm-eval`: lm-evaluation-harness's own command, with the model `care_eval` registered."""

import json
import os
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from lm_eval.__main__ import cli_evaluate
from lm_eval._cli import HarnessCLI
from lm_eval.utils import simple_parse_args_string

from care_eval.errors import UserError
from care_eval.lm_eval_model import CareEvalLM, unused_settings
from care_eval.planning.config_file import read_yaml
from care_eval.store.hub import waiting_for_hub

_CONSENT = "confirm_run_unsafe_code"


def lm_eval_command(rest: list[str]) -> None:
    words = [part for word in rest for part in word.split("=", 1)]
    configs = [Path(file) for flag, file in pairwise(words) if flag in ("--config", "-C")]
    if any(word.startswith("--confir") for word in words) or any(read_yaml(f).get(_CONSENT) for f in configs):
        raise UserError(
            "lm-eval would run generated code outside any sandbox. "
            "Use `care-eval run --tasks humaneval --allow_code_execution`."
        )
    # Without this variable, lm-eval's HumanEval scorer runs nothing.
    os.environ.pop("HF_ALLOW_CODE_EVAL", None)
    sys.argv = ["lm-eval", *rest]
    flags = vars(HarnessCLI().parse_args())
    given = dict(read_yaml(Path(flags["config"]))) if flags.get("config") else {}
    given |= {name: value for name, value in flags.items() if value}
    if given.get("model") == "care_eval":
        _require_applied(given)
        if not given.get("device"):
            # lm-eval's own default is cuda:0, which would pass for the user's choice.
            sys.argv += ["--device", "auto"]
    with waiting_for_hub():
        cli_evaluate()
    if CareEvalLM.last is not None:
        print(f"Passes per request (NFE): {json.dumps(CareEvalLM.last.get_model_info()['nfe'])}")


def _require_applied(given: dict[str, Any]) -> None:
    """lm-eval would store --gen_kwargs with the results, as if they had been used."""
    if unused := unused_settings(_settings(given.get("gen_kwargs")), _settings(given.get("model_args"))):
        raise UserError(
            f"care_eval does not apply --gen_kwargs {', '.join(unused)}. Only until is taken from there: "
            "set generate_tokens, steps, token_temp and the strategy in --model_args."
        )


def _settings(given: Any) -> dict[str, Any]:
    return dict(simple_parse_args_string(given) if isinstance(given, str) else given or {})
