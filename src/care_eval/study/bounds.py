"""How large a study may be, and how much evidence its numbers need. docs/limits.md states each limit."""

MAX_CELLS = 100_000
MAX_SAMPLES = 1_000_000
#: This limits a prefix, and a continuation.
MAX_TOKENS = 2**17
MAX_STEPS = 1_000_000
MAX_BUDGET = 8192
#: A budget in FLOPs begins above MAX_BUDGET, since format 1 stores a budget without its unit.
MIN_FLOPS, MAX_FLOPS = 10**6, 10**18


#: The significance level of every verdict, star and interval.
ALPHA = 0.05
#: Under this many texts a side there is no MAUVE at all.
MAUVE_MIN_TEXTS = 20
MAUVE_NOISY_BELOW = 100
#: Above this many samples, a study's MAUVE takes the quick k-means unless it says otherwise.
QUICK_MAUVE_ABOVE = 1000
MIN_SEEDS = 3
UNMASK_TEMPS = (0, 0.1, 0.25, 0.5)
#: What `--tune` tries on texts, unless `--token_temp` is given.
TUNED_TOKEN_TEMPS = (0.85, 1.0, 1.15)
#: The protocol's token-stability and replacement-rate figures use a cell's first samples, up to so many.
TRACED_SAMPLES = 10
