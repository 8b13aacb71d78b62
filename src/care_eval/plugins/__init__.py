"""A user's plug-in file: what it defines, under which fingerprint its results are stored, and how it is run.

Planning imports the half that describes a file, which runs none of its code and imports nothing heavy. Only jobs import
the half that runs it: `loading`, `watch`, `strategy_calls`, `sampler_calls` and `views`.
"""
