"""A table for each answer task."""

from care_eval.report.products import HOLM
from care_eval.study import requirements as needs
from care_eval.study.declarations.product import Product, Shown

_ITEMS = f"The standard error and the test are over items. The gap is none minus the strategy. {HOLM}"
_DOWNSTREAM, _AGAINST_NONE = "unmask_temp level strategy nfe status? score±", "gap se p_holm verdict"

PRODUCTS = (
    Product(
        "table",
        "humaneval",
        "HumanEval pass@1",
        needs.task("humaneval"),
        _ITEMS,
        make="protocols.answers.tables:humaneval_table",
        shown=Shown(f"{_DOWNSTREAM} timed_out missing_module? {_AGAINST_NONE}"),
    ),
    Product(
        "table",
        "gsm8k",
        "GSM8K accuracy with four worked examples",
        needs.task("gsm8k"),
        "score is lm-eval's flexible-extract and score_strict its strict-match, which compare strings; "
        f"score_numeric compares numbers. {_ITEMS}",
        make="protocols.answers.tables:gsm8k_table",
        shown=Shown(f"{_DOWNSTREAM} score_strict score_numeric {_AGAINST_NONE}"),
    ),
    Product(
        "table",
        "hellaswag",
        "HellaSwag accuracy",
        needs.task("hellaswag"),
        "score is that of a generated letter. score_likelihood and score_likelihood_norm are lm-eval's acc and "
        f"acc_norm by the masked likelihood, which no strategy changes. {_ITEMS}",
        make="protocols.answers.tables:hellaswag_table",
        shown=Shown(f"{_DOWNSTREAM} unanswered score_likelihood score_likelihood_norm {_AGAINST_NONE}"),
    ),
)
