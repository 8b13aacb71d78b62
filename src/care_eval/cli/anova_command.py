"""`care-eval anova`."""

from argparse import Namespace

from care_eval.analysis.anova import anova_table
from care_eval.analysis.contrasts import contrasts_table
from care_eval.analysis.score_tables import read_score_table
from care_eval.errors import UserError
from care_eval.records import column_name
from care_eval.report.tables import as_json, as_text, readable_table

_ANOVA_LEGEND = (
    "partial_eta2 is an effect's share of itself plus the error, eta2 its share of all variance.\n"
    "p treats seeds as independent replicates, as the paper does. p_repeated treats the seed as a block,\n"
    "with the Greenhouse-Geisser correction: trust it when the cells of a seed share prompts and noise."
)
_CONTRASTS_LEGEND = (
    "gap is none minus the strategy, paired over seeds. The verdict is the strategy's, by p_holm.\n"
    "two_se is the paper's rule of two standard errors, which finds differences that are not there."
)


def execute(arguments: Namespace) -> None:
    metric = column_name(arguments.metric)
    cells = read_score_table(arguments.file, metric)
    table = anova_table(cells, metric)
    if table["notes"].str.startswith("no ANOVA").all():
        raise UserError(f"{arguments.file} gives {table['notes'].iloc[0]}.")
    if arguments.json:
        print(as_json(table))
        return
    print(as_text(readable_table("anova", table)), _ANOVA_LEGEND, sep="\n\n")
    if len(contrasts := contrasts_table(cells, [metric])):
        print("", as_text(readable_table("contrasts", contrasts)), "", _CONTRASTS_LEGEND, sep="\n")
