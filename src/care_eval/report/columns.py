"""How columns are set in tables for people."""

TEXT_COLUMNS = {
    *("across_templates", "recipe", "met", "device"),
    *("strategy", "grid", "metric", "effect", "verdict", "saturated", "notes", "status", "two_se", "noisy", "model"),
    *("between", "a", "b", "a_leads", "b_leads", "supported", "requirement", "evidence", "source", "reported_model"),
    *(
        "level",
        "task",
        "method",
        "unmasking",
        "edition",
        "matched",
        "reads",
        "baseline",
        "unit",
        "size",
        "by",
        "chosen",
    ),
}
#: Columns whose values are in the unit of their row's `metric`.
METRIC_VALUES = {
    *("baseline_mean", "mean", "human", "gap", "se", "ci_low", "ci_high", "reported", "ours", "difference"),
    *("twin", "schedule", "schedule_ci", "remasking", "remasking_ci", "a_mean", "b_mean", "value"),
}
