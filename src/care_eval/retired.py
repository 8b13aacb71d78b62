"""Names of earlier releases that the package no longer needs, derived from what took their place."""

from functools import partial

from care_eval.study.declarations import resolve
from care_eval.study.declarations.strategy import Strategy
from care_eval.study.strategies import BEST_OF, STRATEGIES

StrategyInfo = partial(Strategy, "")
_BUILDERS = {name: resolve(each.build) for name, each in STRATEGIES.items() if name != BEST_OF}
METHODS = {name: build for name, build in _BUILDERS.items() if name.startswith("pb_")}
ORDERS = {name: build() for name, build in _BUILDERS.items() if not STRATEGIES[name].remasks and name not in METHODS}
RULES = {name: build for name, build in _BUILDERS.items() if STRATEGIES[name].remasks and isinstance(build, type)}
