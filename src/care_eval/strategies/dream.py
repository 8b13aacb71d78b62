"""Dream's orders, which commit as many masks as its grid of times says."""

from functools import partial

from care_eval.decoding.orders import ByConfidence, ByEntropy, dream_count

maskgit = partial(ByConfidence, count=dream_count)
entropy = partial(ByEntropy, count=dream_count)
