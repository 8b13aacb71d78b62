"""The paragraphs that say how a study was run, so that a reviewer can check it, and the works that they must cite."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any

import pandas as pd

from care_eval import __version__
from care_eval.analysis.budgets import by_level
from care_eval.analysis.cells import partial_of
from care_eval.analysis.conclusions import in_a_list
from care_eval.analysis.groups import by_setting, is_text, is_tuned, judged_metrics, ordered_strategies, text_cells
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.views import setting_views
from care_eval.errors import UserError
from care_eval.notes import notes_of
from care_eval.paper.method_settings import (
    Clause,
    fixed_settings,
    for_each_setting,
    level_clauses,
    limits_text,
    tried_values,
    tuning_clauses,
    values_text,
)
from care_eval.planning.record import StudyRecord
from care_eval.protocols.prefix.checklist import checklist_table
from care_eval.report.latex import escaped
from care_eval.report.names import Names, in_prose, method_name, model_name, setting_name, task_name, title_in_prose
from care_eval.report.wording import setting_phrases
from care_eval.stages.listings import is_scored, scored_shards
from care_eval.study.bounds import ALPHA
from care_eval.study.declarations.metric import metric_named
from care_eval.study.declarations.product import BY_DOCUMENT
from care_eval.study.layout import StorePaths
from care_eval.study.limit import flops_text
from care_eval.study.strategies import StrategySpec, parse_strategy
from care_eval.study.tasks import TASKS

_DIGEST = re.compile(r"([0-9a-f]{8})[0-9a-f]+")


def _keywords(entry: str) -> set[str]:
    return {*entry.partition("keywords = {")[2].partition("}")[0].split(", ")}


class Methods:
    def __init__(self, store: StorePaths, study: StudyRecord, cells: pd.DataFrame, names: Names) -> None:
        self._study, self._cells, self._names, self._levels = study, cells, names, by_level(cells)
        self._trials = pd.DataFrame(study.trials)
        text = files("care_eval.paper").joinpath("references.bib").read_text(encoding="utf-8")
        self._entries = {re.split("[{,]", entry)[1]: entry for entry in text.strip().split("\n\n")}
        self._cited: dict[str, None] = {}
        # A clone has a study's tables without the store, which alone knows a plug-in's defaults.
        shards = scored_shards(store, study) if is_scored(store, study) else []
        self._stored = {cell.strategy.text: cell.strategy for shard in shards for cell in shard.cells}
        paragraphs = [
            [*self._runs(), *self._strategies()],
            [*self._tuning()],
            [*self._compute()],
            [*self._metrics(), *self._tests()],
            [*self._protocol(), *self._provenance()],
        ]
        if caveats := list(self._caveats()):
            paragraphs.append([r"\emph{Caveats.}", *caveats])
        #: In LaTeX.
        self.text = "\n\n".join("\n".join(sentences) for sentences in paragraphs if sentences) + "\n"

    @property
    def bibliography(self) -> str:
        """The entries that the text cites."""
        entries = (re.sub(r",\n  keywords = .*", "", self._entries[key]) for key in self._cited)
        return "\n\n".join(entries) + "\n"

    def _citing(self, words: str, *names: str) -> str:
        """The words, and a citation of each entry that has one of the names among its keywords and is not yet cited."""
        keys = [key for key, entry in self._entries.items() if _keywords(entry) & {*names} and key not in self._cited]
        self._cited |= dict.fromkeys(keys)
        return rf"{escaped(words)}~\cite{{{','.join(keys)}}}" if keys else escaped(words)

    def _model(self, name: str) -> str:
        return self._citing(model_name(name, self._names), name, name.partition("_")[0])

    def _runs(self) -> Iterator[str]:
        """Token temperatures that ran alike share a sentence. So do models, and then tasks."""
        temperatures = defaultdict[tuple[str, ...], list[float]](list)
        models, tasks = defaultdict(list), defaultdict(list)
        apart = ("model", "task", "token_temp", "evaluator", "featurizer")
        for setting, rows in by_setting(self._levels):
            phrases = setting_phrases(setting, self._names)
            sizes = ", ".join(words for name, words in phrases.items() if name not in apart)
            grid = [f"at {limits_text(own)}" for _, own in rows.sort_values("budgeted").groupby("unit", sort=False)]
            if not is_tuned(rows):
                grid.append(f"at {setting_name('unmask_temp')} {values_text(rows['unmask_temp'])}")
            seeds = f"{'each of the seeds' if rows['seed'].nunique() > 1 else 'seed'} {values_text(rows['seed'])}"
            run = setting["model"], setting["task"], phrases["task"], sizes, f"{', '.join(grid)}, with {seeds}"
            temperatures[run] += [setting["token_temp"]] if "token_temp" in phrases else []
        for (model, task, shown, sizes, how), values in temperatures.items():
            drawn = f", {setting_name('token_temp')} {values_text(values)}" if values else ""
            models[task, shown, f"({sizes}{drawn}) {how}."].append(model)
        for (task, shown, how), own in models.items():
            tasks[tuple(own), how].append((shown, task, task.partition("_")[0]))
        for (own_models, how), own_tasks in tasks.items():
            who, where = in_a_list(map(self._model, own_models)), in_a_list(self._citing(*each) for each in own_tasks)
            yield f"We run {who} on {where} {escaped(how)}"
        axes = ["strategy", "level", "unmask_temp"]
        groups = (rows[axes].drop_duplicates() for _, rows in by_setting(self._levels))
        if not is_tuned(self._cells) and any(len(rows) < rows.nunique().prod() for rows in groups):
            yield "Not every method runs in every combination of these."

    def _spec(self, text: str) -> StrategySpec:
        plugins = {part.name: part for each in self._stored.values() if each.plugin for part in each.plugin.parts}
        return self._stored.get(text) or parse_strategy(text).with_plugin(plugins)

    def _settings(self, text: str) -> Mapping[str, Any]:
        """A winner of the tuning has its settings in the record, even where its plug-in is not at hand."""
        with suppress(UserError):
            return self._spec(text).settings
        return next((trial["settings"] for trial in self._study.trials if trial["strategy"] == text), {})

    def _strategies(self) -> Iterator[str]:
        methods, described = defaultdict(list), []
        for text in ordered_strategies(self._levels):
            methods[parse_strategy(text).method].append(self._spec(text))
        for method, variants in methods.items():
            rows = self._levels[self._levels["strategy"].isin([each.text for each in variants])]
            # These have a value at each level, which the later paragraphs give.
            left_out = [*tried_values(self._trials[self._trials["method"] == method])] if len(self._trials) else []
            dials = rows.get("dial", pd.Series()).dropna()
            dialled = [dial.partition("=")[0] for dial in dials.head(1)]
            left_out += dialled if len(dials) == len(rows) else []
            try:
                settings = fixed_settings(variants, left_out)
            except UserError:
                settings = "with the defaults of its plug-in, unless stated"
            if 0 < len(dials) < len(rows):
                settings += f"; where a budget sets {setting_name(dialled[0])}, its value is given below"
            caches = ("cache=" + re.sub(r"\d", "", each.common.get("cache", "")) for each in variants)
            order = variants[0].order.name if variants[0].order else ""
            name = self._citing(method_name(method, self._names), variants[0].name, order, *caches)
            described.append(f"{name} ({escaped(settings)})" if settings else name)
        yield f"The method{'s are' if described[1:] else ' is'} {in_a_list(described)}."
        specs = [each for variants in methods.values() for each in variants]
        if any(each.is_protocol_rule for each in specs):
            yield f"In the rules of {self._citing('CaRE', 'care')}, the fraction is that of the visible tokens"
            yield "which a step remasks."
        if any(each.is_twin for each in specs):
            yield "A twin fills the canvas at the pace of its method, but never remasks."
        if any(each.built_in and each.built_in.own_temperatures for each in specs):
            yield "DiffusionGemma's sampler always draws at its own temperatures, which a token temperature above 0"
            yield "multiplies, and ends a block by argmax."
        yield "Unless stated, decoding uses one block, and no guidance, cache or early stop."
        if "nfe_with_writes" in self._cells and self._cells["nfe_with_writes"].notna().any():
            yield "A block-diffusion model, however, decodes in its own blocks, and caches the finished ones exactly."
        noted = ((cell["model"], each.code) for cell in self._cells.to_dict("records") for each in notes_of(cell))
        if stopping := [model_name(model, self._names) for model, code in noted if code == "stops_at_end"]:
            yield escaped(f"On {in_a_list(stopping)}, every method stops after the block that holds an end token.")

    def _tuning(self) -> Iterator[str]:
        if not len(self._trials):
            return
        yield "Each method is tuned anew for each model, task and level of compute, and only its best trial is tested."
        yield from map(escaped, for_each_setting(self._trials, partial(tuning_clauses, names=self._names), self._names))
        tried = self._trials.groupby(["setup", "level", "method"])["trials"].transform("size")
        if (tried > self._trials["trials"]).any():
            yield "A setting that cannot meet the budget, or that repeats the texts of another, counts as no trial."

    def _compute(self) -> Iterator[str]:
        yield "Forward passes (NFE) are counted for each sample."
        if self._levels["budgeted"].any():
            yield "Within a budget, a method has the most steps that it affords, and counts as matched"
            yield r"if its measured cost is within 5\% or one step of the budget. What it affords can vary by seed."
        if "dial" in self._levels:
            yield "Where a budget sets a method's own parameter instead, that method may take a step for each token."
        describe = partial(level_clauses, trials=self._trials, settings_of=self._settings, names=self._names)
        yield from map(escaped, for_each_setting(self._levels, describe, self._names))

    def _metrics(self) -> Iterator[str]:
        metrics = (self._citing(title_in_prose(name, self._names), name) for name in judged_metrics(self._cells))
        yield f"We report {in_a_list(metrics)}."
        if len(texts := text_cells(self._cells)):
            evaluators, featurizers = (map(self._model, texts[name].unique()) for name in ("evaluator", "featurizer"))
            is_own = (texts["evaluator"] == texts["model"]).all()
            yield f"Perplexity is measured by {'the generating model itself' if is_own else in_a_list(evaluators)}."
            if len(buckets := texts.get("mauve_buckets", pd.Series()).dropna()):
                yield f"MAUVE takes its features from {in_a_list(featurizers)}, in {values_text(buckets)} buckets."

    def _tests(self) -> Iterator[str]:
        if self._levels["strategy"].nunique() == 1:
            return
        has_texts = self._cells["task"].map(is_text)
        units = []
        if has_texts.any():
            units.append("by document, with jackknife errors" if BY_DOCUMENT in self._study.tables else "by seed")
        if not has_texts.all():
            units.append("by item")
        correction = self._citing("Holm's correction", "holm")
        yield f"Methods are compared by two-sided $t$ tests, paired {' or '.join(units)},"
        yield rf"with {correction} over each metric's comparisons at $\alpha = {ALPHA}$."
        yield "A method is called better if it has a significant win, after correction over all metrics together,"
        yield "that is not known to be too small to matter, and in no metric an estimated loss that matters."
        gaps = []
        for metric in map(metric_named, judged_metrics(self._cells)):
            if metric.gap or metric.relative_gap:
                size = f"{metric.gap:g}" if metric.gap else f"{metric.relative_gap:.0%}"
                gaps.append(f"{size} in {title_in_prose(metric.column, self._names)}")
        if gaps:
            yield escaped(f"The smallest gap that matters is {in_a_list(gaps)}.")

    def _protocol(self) -> Iterator[str]:
        """The protocol is claimed only as far as its checklist is met."""
        protocol, texts = self._citing("the CaRE protocol", "care"), text_cells(self._cells)
        if texts.empty:
            yield f"Passes are counted as in {protocol}, whose checklist is for open-ended text, and not claimed."
            return
        checklist = checklist_table(texts)
        missed, partly = list[str](), list[str]()
        for (point, requirement), rows in checklist.groupby(["point", "requirement"]):
            if (statuses := {*rows["status"]} - {"does not apply"}) - {"met"}:
                words = f"point {point} ({in_prose(str(requirement), self._names, ['none'])})"
                (missed if statuses == {"not met"} else partly).append(words)
        study = "The study" if len(texts) == len(self._cells) else "On open-ended text, the study"
        points, lacking = checklist["point"].nunique(), len(missed + partly)
        if not lacking:
            yield f"{study} follows {protocol}, and meets all {points} points of its checklist."
            return
        yield f"{study} meets {points - lacking} of the {points} points of the checklist of {protocol}."
        if missed:
            yield escaped(f"It misses {in_a_list(missed)}.")
        if partly:
            yield escaped(f"It meets {in_a_list(partly)} only in part.")

    def _caveats(self) -> Iterator[str]:
        def found(cells: pd.DataFrame) -> Iterator[Clause]:
            (view,) = setting_views(cells, BY_SEED)
            lines = [*view.shortfalls, *view.flags]
            if (share := cells.get("cut_off", pd.Series(dtype=float)).mean()) > 0:
                lines.append(f"The length cut off {100 * share:.3g}% of the answers.")
            return (("", in_prose(line, self._names, strategies)) for line in lines)

        strategies = [*self._levels["strategy"], *self._trials.get("strategy", ())]
        yield from map(escaped, filter(None, [partial_of(self._cells)]))
        yield from map(escaped, for_each_setting(self._cells, found, self._names))
        for name in self._study.not_run:
            yield escaped(f"{(task_name if name in TASKS else model_name)(name, self._names)} was not run.")

    def _provenance(self) -> Iterator[str]:
        own, revisions = self._cells.drop_duplicates(["samples_file", "samples_hash"]), defaultdict(list)
        flops = (own["n"] * own.get("flops", pd.NA)).sum(skipna=False)
        cost = f"{(own['n'] * own['nfe']).sum():,.0f} passes"
        if pd.notna(flops):
            cost += f" and {flops_text(flops)} FLOPs"
        trials = " without the trials" if len(self._trials) else ""
        yield f"A cell is one run of a method with one seed. The study has {len(own):,}{trials},"
        yield f"whose {own['n'].sum():,} samples took {cost}."
        for setting, rows in by_setting(own):
            phrases = setting_phrases(setting, self._names)
            for name, column in (("model", "model_revision"), ("task", "corpus_revision")):
                revisions[_DIGEST.sub(r"\1", str(rows[column].iloc[0]))].append(phrases[name])
        listed = (f"{revision} ({in_a_list(of)})" for revision, of in revisions.items())
        yield escaped(f"We used care-eval {__version__} in {in_a_list(own['dtype'])}.")
        yield escaped(f"The revisions of the models and the data are {in_a_list(listed)}.")
