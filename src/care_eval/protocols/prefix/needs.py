"""What the tables and figures of prefix tasks need of a study's grid, beyond what study/requirements.py can ask."""

from care_eval.study import requirements as common
from care_eval.study.requirements import Design, strategy_sets, unless, value_sets
from care_eval.study.strategies import AUTOREGRESSIVE, BASELINE, StrategySpec


def reported_task(design: Design) -> str | None:
    met = design.text_work or any(cell.prompts.corpus.task in ("humaneval", "gsm8k") for cell in design.work)
    return unless(bool(met), "a task that the paper reports on")


def text_factor(design: Design) -> str | None:
    met = any(cell.prompts.setup_key in design.crossed for cell in design.text_work)
    return common.replicated_factor(design) or unless(met, "an ANOVA of a prefix task")


def text_baseline(design: Design) -> str | None:
    met = common.has_baseline(design.text_cells)
    return common.text(design) or common.untuned(design) or unless(met, common.BESIDE_BASELINE)


def two_temperatures(design: Design) -> str | None:
    met = any(len(found) > 1 for found in value_sets(design.text_work, "unmask_temp"))
    return common.text(design) or unless(met, "one strategy and step count at two or more unmask_temp values")


def no_order_noise(design: Design) -> str | None:
    met = any(cell.axes["unmask_temp"] == 0 for cell in design.text_work)
    return common.text(design) or unless(met, "cells at unmask_temp 0")


def two_fractions(design: Design) -> str | None:
    def varies(strategies: set[StrategySpec]) -> bool:
        fractions = {(each.method, each.settings["fraction"]) for each in strategies if each.is_protocol_rule}
        return len(fractions) > len({rule for rule, _ in fractions})

    needs = "one remasking strategy at two fractions, as in high_entropy and high_entropy:fraction=0.05"
    return unless(any(map(varies, strategy_sets(design.text_cells))), needs)


def twins(design: Design) -> str | None:
    found = strategy_sets(design.text_cells)
    met = any({each.twin, each.without_remasking} <= group for group in found for each in group if not each.is_twin)
    needs = f"a remasking strategy, its twin and {BASELINE} (for ReMDM, ancestral) at the same steps and settings"
    return unless(met, needs)


def canvases(design: Design) -> str | None:
    met = any(cell.strategy.name != AUTOREGRESSIVE for cell in design.text_work)
    return unless(met, "a diffusion model on a prefix task")


def known_truth(design: Design) -> str | None:
    return unless(any(cell.prompts.model.is_chain for cell in design.work), "the model markov")
