"""Prompts and scoring as lm-evaluation-harness defines them, so that numbers compare with other papers."""

from collections.abc import Mapping, Sequence
from typing import Any

from care_eval.plugins.lm_eval_tasks import task_config
from care_eval.protocols.answers.questions import Doc
from care_eval.protocols.answers.replies import until

__all__ = ["exact_matches", "render", "task_config"]


def render(template: str, doc: Doc) -> str:
    from lm_eval.utils import apply_template

    return str(apply_template(template, dict(doc)))


def exact_matches(config: Mapping[str, Any], docs: Sequence[Doc], texts: Sequence[str]) -> dict[str, list[float]]:
    """By the name of each of the task's filters."""
    from lm_eval.api.instance import Instance
    from lm_eval.api.metrics import exact_match_hf_evaluate
    from lm_eval.filters import build_filter_ensemble

    stops, targets = config["generation_kwargs"]["until"], [render(config["doc_to_target"], doc) for doc in docs]
    requests = [
        Instance("generate_until", doc, (), 0, resps=[until(t, stops)]) for doc, t in zip(docs, texts, strict=True)
    ]
    options = {k: v for k, v in config["metric_list"][0].items() if k.startswith(("ignore_", "regexes_"))}
    scores = {}
    for each in config["filter_list"]:
        steps = [(step["function"], {k: v for k, v in step.items() if k != "function"}) for step in each["filter"]]
        build_filter_ensemble(each["name"], steps).apply(requests)
        scores[each["name"]] = [
            float(exact_match_hf_evaluate([request.filtered_resps[each["name"]]], [target], **options)["exact_match"])
            for request, target in zip(requests, targets, strict=True)
        ]
    return scores
