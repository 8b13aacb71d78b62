"""Whether a verdict holds under each of a study's templates."""

import pandas as pd

from care_eval.analysis.groups import across_templates


def with_template_verdicts(table: pd.DataFrame, verdict: str, question: pd.DataFrame) -> pd.DataFrame:
    """Rows with the same `question` ask the same of their templates. A table with one template stays as it is."""
    said = pd.Series(None, index=table.index, dtype=object)
    for setting, family in across_templates(table):
        if "template" in table and "template" not in setting:
            judged = family.dropna(subset=verdict)
            for _, same in judged.groupby([question[name] for name in question], dropna=False):
                if same["template"].is_unique:
                    said[same.index] = _summed_up(same[verdict], family["template"].nunique())
    return table.assign(across_templates=said) if said.notna().any() else table


def _summed_up(verdicts: pd.Series, templates: int) -> str:
    decided = verdicts[verdicts != "inconclusive"]
    if decided.nunique() > 1:
        return "flips"
    alike = decided if len(decided) else verdicts
    share = "all" if len(alike) == templates else f"{len(alike)} of"
    lacking = templates - len(verdicts)
    return f"{alike.iloc[0]} under {share} {templates}" + f", {lacking} not judged" * bool(lacking)
