"""How large a study may be. Each limit is far above real use, and docs/limits.md states it."""

MAX_CELLS = 100_000
MAX_SAMPLES = 1_000_000
#: Of a prefix, and of a continuation.
MAX_TOKENS = 2**17
MAX_STEPS = 1_000_000
MAX_BUDGET = 8192
#: Of a budget in FLOPs. The least is above MAX_BUDGET, so that a budget's number also tells its unit.
MIN_FLOPS, MAX_FLOPS = 10**6, 10**18
