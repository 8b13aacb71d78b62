"""The tables and the figure of Generative Frontiers."""

from functools import partial

from care_eval.deferred import deferred_imports
from care_eval.study.declarations.product import Product, Shown
from care_eval.study.requirements import Design, sweeps_token_temp, unless, untuned

with deferred_imports():
    from care_eval.protocols.frontiers import figure, tables


_RESAMPLED = "Intervals are 95%, from resampling whole samples at each temperature."
_table = partial(Product, "table", inputs=("text_cells",))


def frontier(design: Design) -> str | None:
    is_swept = sweeps_token_temp(design.text_work)
    return untuned(design) or unless(is_swept, "a prefix task at two or more token_temp values")


PRODUCTS = (
    _table(
        "frontier",
        "entropy and generative perplexity at each token_temp",
        frontier,
        _RESAMPLED,
        make=tables.frontier_table,
        shown=Shown(
            "strategy token_temp",
            "entropy gen_ppl nfe notes",
            "level",
            "unmask_temp",
            listed="model strategy unmask_temp level token_temp nfe entropy gen_ppl",
            prepare=tables.with_human_strategy,
        ),
        summarize=tables.summarize,
    ),
    _table(
        "frontier_matched",
        "perplexity at matched entropy, and entropy at matched perplexity",
        frontier,
        f"The targets are the human text's, unless others were asked for. Nothing is extrapolated. {_RESAMPLED}",
        make=tables.frontier_matched_table,
        shown=Shown(
            "strategy level",
            "nfe reads value notes",
            sections="unmask_temp matched target",
            listed="model strategy unmask_temp level nfe matched target reads value",
        ),
    ),
    _table(
        "frontier_dominance",
        "whether one frontier lies below another over the band of entropies",
        frontier,
        "least and most bound a's perplexity minus b's from start to end. support is the share of resamples with the "
        f"same verdict, which is supported if the interval of the nearer bound excludes zero. {_RESAMPLED}",
        make=tables.frontier_dominance_table,
        shown=Shown(
            "b",
            "start end least most verdict support notes",
            sections="a",
            listed="a b start end least most verdict support supported",
            legend="Each B stands under its A. Over the entropies from start to end, the least and the most bound A's "
            "perplexity minus B's. The support is the share of resamples with the same verdict.",
        ),
    ),
    Product(
        "figure",
        "frontier",
        "generative perplexity against entropy, over token_temp",
        frontier,
        "Labels are token temperatures. The band holds the middle half of human texts of the same length and "
        f"tokenizer. {_RESAMPLED}",
        make=figure.page,
    ),
)
