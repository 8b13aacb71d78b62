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
                if len(same) == same["template"].nunique() > 1:
                    said[same.index] = _summed_up(same[verdict])
    return table.assign(across_templates=said) if said.notna().any() else table


def _summed_up(verdicts: pd.Series) -> str:
    decided = verdicts[verdicts != "inconclusive"]
    if decided.nunique() > 1:
        return "flips"
    if decided.empty:
        return f"inconclusive under all {len(verdicts)}"
    share = "all" if len(decided) == len(verdicts) else f"{len(decided)} of"
    return f"{decided.iloc[0]} under {share} {len(verdicts)}"
