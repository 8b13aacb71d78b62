"""The paragraph that says how a study was run, and the works that it must cite."""

import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any

import pandas as pd

from care_eval import __version__
from care_eval.analysis.budgets import by_level, found_dial
from care_eval.analysis.cells import partial_of
from care_eval.analysis.groups import by_setting, is_text, is_tuned, judged_metrics, ordered_strategies, temperatures_in
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.views import setting_views
from care_eval.errors import UserError
from care_eval.planning.record import StudyRecord
from care_eval.planning.tuning import SHORTFALL
from care_eval.report.latex import breakable
from care_eval.report.look import Names, column_title, in_prose, strategy_name
from care_eval.report.wording import details
from care_eval.stages.listings import is_scored, scored_shards
from care_eval.study.bounds import ALPHA
from care_eval.study.declarations.product import BY_DOCUMENT
from care_eval.study.layout import StorePaths
from care_eval.study.limit import flops_text
from care_eval.study.strategies import parse_strategy


class Methods:
    def __init__(self, store: StorePaths, study: StudyRecord, cells: pd.DataFrame, names: Names) -> None:
        self._study, self._cells, self._names, self._levels = study, cells, names, by_level(cells)
        text = files("care_eval.paper").joinpath("references.bib").read_text(encoding="utf-8")
        self._entries = {re.split("[{,]", entry)[1]: entry for entry in text.strip().split("\n\n")}
        self._cited: dict[str, None] = {}
        # A clone has a study's tables without the store, which alone knows a plug-in's defaults.
        shards = scored_shards(store, study) if is_scored(store, study) else []
        self._stored = {cell.strategy.text: cell.strategy for shard in shards for cell in shard.cells}
        topics = self._opening(), self._strategies(), self._settings(), self._tests(), self._cost(), self._caveats()
        #: The paragraph in LaTeX.
        self.text = "".join(f"{sentence}\n" for topic in topics for sentence in topic)

    @property
    def bibliography(self) -> str:
        """The entries that the text cites."""
        entries = (re.sub(r",\n  keywords = .*", "", self._entries[key]) for key in self._cited)
        return "\n\n".join(entries) + "\n"

    def _citing(self, words: str, *names: str) -> str:
        """The words, and a citation of each entry that has one of the names among its keywords."""

        def serves(entry: str) -> bool:
            return bool({*names} & {*entry.partition("keywords = {")[2].partition("}")[0].split(", ")})

        keys = [key for key, entry in self._entries.items() if serves(entry)]
        self._cited |= dict.fromkeys(keys)
        return rf"{_prose(words)}~\cite{{{','.join(keys)}}}" if keys else _prose(words)

    def _opening(self) -> Iterator[str]:
        yield f"We follow {self._citing('the CaRE protocol', 'care')}, as care-eval {__version__} implements it."
        yield "Forward passes (NFE) are counted for each sample."

    def _strategies(self) -> Iterator[str]:
        plugins = {part.name: part for each in self._stored.values() if each.plugin for part in each.plugin.parts}

        def described(text: str) -> str:
            strategy = self._stored.get(text) or parse_strategy(text).with_plugin(plugins)
            cache = re.sub(r"\d", "", strategy.common.get("cache", ""))
            order = strategy.order.name if strategy.order else ""
            name = self._citing(strategy_name(text, self._names), strategy.name, order, f"cache={cache}")
            try:
                base, settings = strategy.title, dict(strategy.settings)
            except UserError:
                return f"{name} {_prose(f'[{text}, with the defaults of its plug-in]')}"
            own = self._levels[self._levels["strategy"] == text]
            if (dial := strategy.open_dial) and (found := found_dial(own)):
                at_steps = "" if own["budgeted"].all() else f", and {settings[dial.setting]} at fixed steps"
                settings[dial.setting] = f"{found['dial'].partition('=')[2]} as each budget sets it{at_steps}"
            written = (
                f"{key.removesuffix('.')}={str(value).lower().removesuffix('.0')}" for key, value in settings.items()
            )
            return f"{name} {_prose('[' + ', '.join([base, *written]) + ']')}"

        listed = "; ".join(map(described, ordered_strategies(self._levels)))
        yield f"The strategies, with all of their settings, are: {listed}."
        yield "Unless stated there, decoding uses one block, and no guidance, cache or early stop."
        if "nfe_with_writes" in self._cells and self._cells["nfe_with_writes"].notna().any():
            yield "A block-diffusion model, however, decodes in its own blocks, and caches the finished ones exactly."
        if is_tuned(self._cells):
            trials = f"{self._cells['trials'].max():.0f} trials"
            aims = " or ".join(dict.fromkeys(_aim(trial["metric"], self._names) for trial in self._study.trials))
            yield _prose(
                f"Each method's settings and temperatures are the best of up to {trials} on other documents than the "
                f"tests', by {aims}."
            )

    def _settings(self) -> Iterator[str]:
        for setting, group in by_setting(self._levels):
            first, model, task = group.iloc[0], setting["model"], setting["task"]
            named = [self._citing(self._names.get(name, name), name, name.partition("_")[0]) for name in (model, task)]
            where, revisions = " on ".join(named), first[["model_revision", "corpus_revision"]]
            sources = "model revision {}, data revision {}, {}".format(*revisions, _listed(group["dtype"]))
            levels = _listed(group.sort_values(["budgeted", "amount"])["level"])
            temperatures = "; ".join(f"{name} {_listed(sorted(group[name]))}" for name in temperatures_in(group))
            grid = f"at {levels}; {temperatures}; seeds {_listed(sorted(group['seed']))}"
            yield f"We run {where} {_prose(f'({sources}; {details(setting)}) {grid}.')}"
        metrics = ", ".join(self._citing(column_title(name, self._names), name) for name in judged_metrics(self._cells))
        texts = self._cells[self._cells["task"].map(is_text)]
        scorers = [self._citing(name, name) for name in dict.fromkeys([*texts["evaluator"], *texts["featurizer"]])]
        yield f"We report {metrics}."
        if scorers:
            buckets = _listed(texts["mauve_buckets"].dropna())
            yield f"Texts are scored with {' and '.join(scorers)}, and MAUVE has {buckets} buckets."

    def _tests(self) -> Iterator[str]:
        has_texts = self._cells["task"].map(is_text)
        units = []
        if has_texts.any():
            units.append("by document, with jackknife errors" if BY_DOCUMENT in self._study.tables else "by seed")
        if not has_texts.all():
            units.append("by item")
        correction = self._citing("Holm's correction", "holm")
        yield f"Strategies are compared by two-sided $t$ tests, paired {' or '.join(units)},"
        yield rf"with {correction} over each metric's comparisons at $\alpha = {ALPHA}$."
        yield "A strategy is called better if it has a significant win, after correction over all metrics together,"
        yield "that is not known to be too small to matter, and in no metric an estimated loss that matters."
        if self._levels["budgeted"].any():
            yield "Within a budget, each strategy has the most steps that it affords, and counts as matched"
            yield r"if its measured cost is within 5\% or one step of the budget."
        if "dial" in self._levels:
            yield "Where a budget sets a strategy's dial instead, that strategy has a step for each token."

    def _cost(self) -> Iterator[str]:
        own = self._cells.drop_duplicates("samples_file")
        flops = (own["n"] * own.get("flops", pd.NA)).sum(skipna=False)
        passes = f"{(own['n'] * own['nfe']).sum():,.0f} passes"
        if pd.notna(flops):
            passes += f" and {flops_text(flops)} FLOPs"
        yield _prose(f"The study has {len(own):,} cells and {own['n'].sum():,} samples, which took {passes}.")

    def _caveats(self) -> Iterator[str]:
        found = (line for view in setting_views(self._cells, BY_SEED) for line in (*view.shortfalls, *view.flags))
        lacking = (f"{name} was not run." for name in self._study.not_run)
        if caveats := [*filter(None, dict.fromkeys([partial_of(self._cells), *found, *lacking]))]:
            yield from ("Caveats:", *map(_prose, caveats))


def _aim(metric: str, names: Names) -> str:
    if metric == SHORTFALL:
        return "how far the worst of the text metrics lies behind the references"
    return column_title(metric, names)


def _prose(text: str) -> str:
    return breakable(in_prose(text))


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(each if isinstance(each, str) else f"{each:.12g}" for each in dict.fromkeys(values))
