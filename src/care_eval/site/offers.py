"""What the Submit form offers: the models, the strategies with their settings, and the boards that can be joined."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from care_eval.errors import UserError
from care_eval.planning.abilities import require_able
from care_eval.planning.registry import Registry, builtin_models
from care_eval.study.shards import default_buckets
from care_eval.study.specs import ModelSpec
from care_eval.study.strategies import AUTOREGRESSIVE, STRATEGIES, parse_strategy
from care_eval.study.tasks import TASKS

_OFFERED = {name: strategy for name, strategy in STRATEGIES.items() if name != AUTOREGRESSIVE}


def offers() -> dict[str, Any]:
    strategies = [
        {
            "name": name,
            "summary": strategy.summary,
            "settings": [
                {"name": key, "bounds": each.bounds, **asdict(each)} for key, each in strategy.settings.items()
            ],
        }
        for name, strategy in _OFFERED.items()
    ]
    registry = Registry()
    return {"models": [_model(registry.resolve(name)) for name in builtin_models()], "strategies": strategies}


def _model(model: ModelSpec) -> dict[str, Any]:
    refused = {}
    for strategy in _OFFERED:
        try:
            require_able(model, parse_strategy(strategy), "steps")
        except UserError as error:
            refused[strategy] = str(error)
    described = model.model_dump(include={"name", "source", "family", "block_size", "soft_masking"})
    return described | {"summary": builtin_models()[model.name].summary, "refused": refused}


def is_open(setting: Mapping[str, Any]) -> bool:
    """Whether a config that names no local file gives these conditions. Only a chain can join one that it scores."""
    task, scorers = TASKS.get(setting["task"]), [setting.get(role, "") for role in ("evaluator", "featurizer")]
    if task is None or setting.keys() & {"axes", "own_setup"} or not all(name in builtin_models() for name in scorers):
        return False
    usual = task.source, 1, default_buckets(setting["n"])
    return (setting["corpus"], setting["token_temp"], setting.get("mauve_buckets")) == usual
