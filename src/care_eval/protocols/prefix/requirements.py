"""What the tables and figures of prefix tasks need of a study's grid."""

from care_eval.study.requirements import (
    BESIDE_BASELINE,
    Design,
    has_baseline,
    replicated_factor,
    strategy_sets,
    text,
    unless,
    untuned,
    value_sets,
)
from care_eval.study.strategies import (
    AUTOREGRESSIVE,
    BASELINE,
    PROTOCOL_RULES,
    base_name,
    is_twin,
    method_name,
    twin_of,
    without_remasking,
    written_value,
)


def reported(design: Design) -> str | None:
    met = design.text_work or any(cell.prompts.corpus.task in ("humaneval", "gsm8k") for cell in design.work)
    return unless(bool(met), "a task that the paper reports on")


def text_factor(design: Design) -> str | None:
    met = any(cell.prompts.setup_key in design.crossed for cell in design.text_work)
    return replicated_factor(design) or unless(met, "an ANOVA of a prefix task")


def text_baseline(design: Design) -> str | None:
    return text(design) or untuned(design) or unless(has_baseline(design.text_cells), BESIDE_BASELINE)


def two_temperatures(design: Design) -> str | None:
    met = any(len(found) > 1 for found in value_sets(design.text_work, 2))
    return text(design) or unless(met, "one strategy and step count at two or more unmask_temp values")


def no_order_noise(design: Design) -> str | None:
    return text(design) or unless(any(c.decoding.unmask_temp == 0 for c in design.text_work), "cells at unmask_temp 0")


def two_fractions(design: Design) -> str | None:
    def varies(strategies: set[str]) -> bool:
        rules = [name for name in strategies if base_name(name) in PROTOCOL_RULES and not is_twin(name)]
        fractions = {(method_name(name), written_value(name, "fraction")) for name in rules}
        return len(fractions) > len({rule for rule, _ in fractions})

    needs = "one remasking strategy at two fractions, as in high_entropy and high_entropy:fraction=0.05"
    return unless(any(map(varies, strategy_sets(design.text_cells))), needs)


def twins(design: Design) -> str | None:
    found = strategy_sets(design.text_cells)
    met = any({twin_of(name), without_remasking(name)} <= each for each in found for name in each if not is_twin(name))
    needs = f"a remasking strategy, its twin and {BASELINE} (for ReMDM, ancestral) at the same steps and settings"
    return unless(met, needs)


def canvases(design: Design) -> str | None:
    met = any(base_name(cell.decoding.strategy) != AUTOREGRESSIVE for cell in design.text_work)
    return unless(met, "a diffusion model on a prefix task")


def known_truth(design: Design) -> str | None:
    return unless(any(cell.prompts.model.family == "markov" for cell in design.work), "the model markov")
