"""The built-in strategies, in the order of the tables. Their code needs torch, and has a file for each family."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from care_eval.deferred import Function, deferred_imports
from care_eval.study.declarations.strategy import SHORT_BLOCKS, Correction, Dial, NoiseLaw, Requests, Setting, Strategy

with deferred_imports():
    from care_eval.decoding import orders, remasking
    from care_eval.strategies import adaptive, remdm, renoising, reranking, revision, samplers

_ranking = partial(Strategy, can_defer_ends=True)


def _share(default: float, meaning: str) -> Setting:
    return Setting(default, above=0, at_most=1, meaning=meaning)


def _inner(default: float, meaning: str) -> Setting:
    return Setting(default, above=0, below=1, meaning=meaning)


def _count(default: int, meaning: str, at_least: int = 1, at_most: int = 10**6) -> Setting:
    return Setting(default, at_least=at_least, at_most=at_most, whole=True, meaning=meaning)


def _top_p(default: float) -> Setting:
    return _share(default, "the probability mass of the likeliest tokens, among which the draw is made")


def _bar(default: float, meaning: str) -> Setting:
    return Setting(default, at_least=0, at_most=1, meaning=meaning)


def _tau(default: float) -> Setting:
    return _bar(default, "the confidence that a commit needs")


_TAU = Dial("tau", 0.0, 1.0)


def _rule(name: str, worst: str, build: Function, **others: Any) -> Strategy:
    summary = f"as none, and remasks {worst}"
    settings = {"fraction": _share(0.15, "the share of the visible tokens that a step remasks")}
    rule = _ranking(name, summary, settings, remasks=True, build=build, protocol_rule=True, **others)
    return replace(rule, corrections=(SHORT_BLOCKS,))


PROTOCOL = (
    _ranking("none", "commits the most confident candidates and never remasks"),
    _rule("random", "tokens at random", remasking.Random, reads_visible=False),
    _rule("high_entropy", "where the prediction has the highest entropy", remasking.HighEntropy),
    _rule("low_confidence", "the least probable tokens", remasking.LowConfidence),
    _rule("conf_entropy", "by (1 - probability) x entropy", remasking.ConfEntropy),
    _rule("agreement", "the tokens furthest behind the model's first choice", remasking.Agreement),
    _rule("running_confidence", "by the lowest mean probability since the commit", remasking.RunningConfidence),
    Strategy("origin", "Dream: commits each mask independently", build=orders.Independently, noise_law=NoiseLaw.RANDOM),
    _ranking("maskgit", "Dream: commits the most confident candidates", build=orders.dream_maskgit),
    _ranking(
        "entropy", "Dream: commits where the entropy is lowest", build=orders.dream_entropy, noise_law=NoiseLaw.ENTROPY
    ),
    Strategy("random_order", "commits masks in a random order", build=orders.AtRandom, noise_law=NoiseLaw.RANDOM),
    Strategy("left_to_right", "commits the leftmost masks", build=orders.LeftToRight, noise_law=NoiseLaw.POSITION),
)

_NUCLEUS = Correction(lambda use: use.has_nucleus and use.samples_tokens, "kept the token that crosses top_p", True)


def _remdm(kind: str, build: Function, how: str, settings: dict[str, Setting], **others: Any) -> Strategy:
    summary, settings = f"ReMDM: as ancestral, and remasks {how}", settings | {"top_p": _top_p(1.0)}
    shared = Strategy(f"remdm_{kind}", summary, settings, remasks=True, plain="ancestral", corrections=(_NUCLEUS,))
    return replace(shared, build=build, source="ReMDM, 2503.00307", reads_visible=False, **others)


def _backward_hold(own: Mapping[str, Any]) -> str:
    return "t_off must be below t_on, since time runs from 1 to 0" if own["t_off"] >= own["t_on"] else ""


REMDM = (
    Strategy(
        "ancestral",
        "MDLM: reveals each mask independently, and reuses a pass if none was",
        {"top_p": _top_p(1.0)},
        build=remdm.Ancestral,
        noise_law=NoiseLaw.RANDOM,
        source="MDLM",
        corrections=(_NUCLEUS,),
    ),
    _remdm(
        "cap",
        remdm.cap,
        "at a capped rate",
        {"eta": _share(0.008, "the cap on a token's chance to be remasked in a step")},
    ),
    _remdm(
        "rescale",
        remdm.rescale,
        "at a share of the largest rate",
        {"eta": _share(0.015, "the share of the largest rate of remasking that is used")},
    ),
    _remdm(
        "conf",
        remdm.conf,
        "more often where a commit was unconfident",
        {},
        adaptive=True,
        # It reads the confidences, which the nucleus changes for a greedy draw too.
        corrections=(_NUCLEUS._replace(reaches=lambda use: use.has_nucleus),),
    ),
    _remdm(
        "loop",
        remdm.loop,
        "while the schedule is held",
        {
            "eta": _share(0.02, "a token's chance to be remasked in a step of the hold"),
            "alpha": _inner(0.9, "the share that is visible during the hold"),
            "t_on": _inner(0.55, "when the hold begins, as time runs from 1 to 0"),
            "t_off": _inner(0.05, "when it ends"),
        },
        conflict=_backward_hold,
    ),
)

RERANKING = (
    Strategy(
        "rcr",
        "MDPO's RCR: keeps the highest stored confidences",
        {"running_max": Setting(False, meaning="whether a position keeps its highest confidence when it is refilled")},
        remasks=True,
        own_order=True,
        build=reranking.rcr,
        source="MDPO, 2508.13148",
        reads_visible=False,
        reopens_blocks=True,
        corrections=(Correction(lambda use: use.has_blocks, "never remasked a token of an earlier block"),),
    ),
    Strategy(
        "p2",
        "P2 self-planning: keeps the likeliest fresh draws",
        {"eta": Setting(1.0, at_least=0, meaning="multiplies a visible token's score; more remasks more")},
        remasks=True,
        own_order=True,
        build=reranking.p2,
        noise_law=NoiseLaw.LOG_PROBABILITY,
        source="P2 self-planning, 2502.03540",
        corrections=(Correction(lambda use: use.samples_tokens, "scored a draw without its Gumbel noise"),),
    ),
)

REVISION = (
    Strategy(
        "t2m",
        "T2M: as none, and remasks tokens that have become improbable",
        {
            "tau": _share(0.5, "the probability under which a token is remasked"),
            "limit": _count(3, "how often one position may be remasked"),
            "rho": _share(0.25, "the largest share of the visible tokens that a step remasks"),
        },
        remasks=True,
        build=revision.TokenToMask,
        source="T2M, 2604.18738",
        adaptive=True,
    ),
    Strategy(
        "core",
        "CoRe: as none, and replaces the least stable token now and then",
        {
            "every": _count(8, "the steps from one replacement to the next"),
            "m": _count(32, "how many tokens are hidden to find the least stable"),
        },
        remasks=True,
        build=revision.ContextRobust,
        source="CoRe, 2602.04096",
    ),
    Strategy(
        "wino",
        "WINO: commits every confidence above tau, and remasks what a shadow block doubts",
        {
            "tau": _tau(0.6),
            "verify": Setting(0.9, at_least=0, at_most=1, meaning="the probability under which a token is remasked"),
        },
        remasks=True,
        own_order=True,
        build=revision.wino,
        source="WINO, 2507.18578",
        adaptive=True,
        dial=_TAU,
        reads_visible=False,
        reads_shadow=True,
    ),
)

PARALLEL = (
    _ranking(
        "margin",
        "commits where the first choice is furthest ahead of the second",
        build=orders.ByMargin,
        noise_law=NoiseLaw.MARGIN,
        source="2502.06768",
    ),
    _ranking(
        "entropy_top_p",
        "Dream: as entropy, within the nucleus of each prediction",
        {"top_p": _top_p(0.95)},
        build=orders.dream_entropy,
        noise_law=NoiseLaw.ENTROPY,
        source="Dream's evaluation",
    ),
    _ranking(
        "threshold",
        "Fast-dLLM: commits every confidence from tau on",
        {"tau": _tau(0.9)},
        build=adaptive.AboveThreshold,
        source="Fast-dLLM, 2505.22618",
        adaptive=True,
        dial=_TAU,
    ),
    _ranking(
        "factor",
        "Fast-dLLM: commits the top n while (n + 1)(1 - confidence) <= f",
        {"f": Setting(1.0, above=0, meaning="the bound on (n + 1)(1 - confidence); more commits more")},
        build=adaptive.WithinFactor,
        source="Fast-dLLM, 2505.22618",
        adaptive=True,
        dial=Dial("f", 0.001, 1000.0),
        corrections=(Correction(lambda use: True, "did not commit the last mask with the one before it"),),
    ),
    Strategy(
        "eb_sampler",
        "EB-Sampler: commits while the summed entropy is bounded",
        {"gamma": Setting(0.1, at_least=0, meaning="the bound on the summed entropy, in nats")},
        build=adaptive.EntropyBounded,
        noise_law=NoiseLaw.ENTROPY,
        source="2505.24857",
        adaptive=True,
        dial=Dial("gamma", 0.0001, 10000.0),
    ),
    Strategy(
        "klass",
        "KLASS: commits confident candidates whose prediction is steady",
        {
            "tau": _tau(0.9),
            "eps": Setting(0.01, above=0, meaning="the KL divergence between steps under which a prediction is steady"),
            "history": _count(2, "for how many steps it must have been steady"),
        },
        build=adaptive.Stable,
        source="2511.05664",
        adaptive=True,
        dial=_TAU,
        corrections=(Correction(lambda use: use.has_blocks, "forgot its last prediction at each new block"),),
    ),
    Strategy(
        "dus",
        "DUS: reveals a coarse grid of positions, then finer ones",
        {"base": _count(2, "how many times finer each round's grid is", at_least=2)},
        build=orders.Dilated,
        noise_law=NoiseLaw.DEAF,
        source="2506.19037",
    ),
)

_sampler = partial(Strategy, adaptive=True, can_defer_ends=True)


SAMPLERS = (
    _sampler(
        "saber",
        "Saber: commits what beats the mean confidence so far, and remasks where confidence fell most",
        {"n": _count(2, "the fewest masks that a step commits")},
        remasks=True,
        own_order=True,
        build=samplers.Saber,
        sampler=Requests(),
        source="Saber's code",
        dial=Dial("n", 1, 256),
        own_pace=True,
        reopens_blocks=True,
    ),
    _sampler(
        "info_gain",
        "Info-Gain: tries several sets of commits, and keeps the one that costs and leaves the least entropy",
        {
            "candidates": _count(8, "how many sets are proposed, at a pass for each distinct one", 1, 1024),
            "position_temp": Setting(0.2, above=0, meaning="how far the proposals stray from the most confident set"),
            "tau": _bar(0.8, "the confidence from which a commit needs no look-ahead; 0 is off"),
            "variant": Setting(
                "info_gain",
                choices=("info_gain", "lookum"),
                meaning="lookum judges a set only by the entropy that it leaves",
            ),
            "standalone": Setting(False, meaning="whether it follows the authors' other code, with a token a step"),
        },
        build=samplers.InfoGain,
        sampler=Requests(canvases="candidates"),
        source="Info-Gain's code",
    ),
    _sampler(
        "soar",
        "SOAR: a beam search over the order, which narrows where the model is sure",
        {"beam": _count(2, "how many canvases are kept, at a pass each", 1, 1024)},
        build=samplers.Soar,
        sampler=Requests(canvases="beam"),
        source="SOAR's code",
        dial=Dial("beam", 1, 16),
        own_pace=True,
    ),
    _sampler(
        "dawn",
        "DAWN: commits together the confident masks that do not attend to one another",
        {
            "tau_sink": _bar(0.01, "the mean attention above which a position is a sink, on which none leans"),
            "tau_edge": _bar(0.07, "the attention from which one position leans on another"),
            "tau_induce": _bar(0.7, "the confidence that a mask needs if it leans on a sure token"),
            "tau_low": _bar(0.7, "the confidence that a mask needs if it is linked to no other commit"),
            "layers": _count(4, "the last layers over which attention is averaged"),
        },
        build=samplers.Dawn,
        sampler=Requests(attention="layers"),
        source="DAWN's code",
        dial=Dial("tau_low", 0.0, 0.9),
        own_pace=True,
    ),
)

BLOCK_SAMPLERS = (
    _ranking(
        "sdar",
        "SDAR's own: commits every confidence above tau",
        {"tau": _tau(0.85)},
        build=adaptive.BeyondThreshold,
        source="SDAR's code",
        adaptive=True,
        dial=_TAU,
    ),
    _ranking(
        "llada2",
        "LLaDA2.0's own: commits every confidence above tau",
        {"tau": _tau(0.95)},
        build=adaptive.BeyondThreshold,
        source="LLaDA2.0's code",
        adaptive=True,
        dial=_TAU,
    ),
    Strategy(
        "llada2_edit",
        "LLaDA2.1's own: as llada2, and replaces a token whose rival is above tau_edit",
        {
            "tau": _tau(0.95),
            "tau_edit": Setting(0.9, at_least=0, at_most=1, meaning="the confidence that a replacement needs"),
            "passes": _count(16, "the most passes that only edit a full block", 0, 1024),
        },
        remasks=True,
        own_order=True,
        plain="llada2",
        build=adaptive.editing,
        source="LLaDA2.1's code",
        adaptive=True,
        dial=_TAU,
    ),
    Strategy(
        "fast_dllm_v2",
        "Fast-dLLM v2's own: a block's first token, then every confidence above tau in parts of sub tokens",
        {"tau": _tau(0.9), "sub": _count(8, "the length of a part")},
        build=adaptive.BySubBlocks,
        source="Fast-dLLM v2's code",
        adaptive=True,
        dial=_TAU,
    ),
    _ranking("bd3lm", "dLLM's own for bd3lm, which is none", source="dLLM's code"),
    Strategy(
        "diffusion_gemma",
        "DiffusionGemma's own: redraws its block at temperatures of its own, and keeps what has the least entropy",
        {
            "gamma": Setting(0.1, at_least=0, meaning="the bound on the summed entropy of what is kept, in nats"),
            "passes": _count(48, "the most passes of a block, if it has that many steps"),
            "t_max": Setting(
                0.8, above=0, meaning="the temperature of a block's first pass; a token_temp above 0 multiplies it"
            ),
            "t_min": Setting(0.4, at_least=0, meaning="the temperature that it falls towards"),
            "stability": _count(1, "for how many passes the argmax must stay the same to end a block", at_least=0),
            "confidence": Setting(0.005, at_least=0, meaning="the mean entropy under which a stable block ends"),
        },
        remasks=True,
        own_order=True,
        own_temperatures=True,
        build=renoising.diffusion_gemma,
        noise_law=NoiseLaw.DEAF,
        source="transformers' code",
        adaptive=True,
        dial=Dial("gamma", 0.0001, 10000.0),
    ),
)

CONTROLS = (
    Strategy(
        "best_of",
        "best_of:k is the likeliest of k samples of none; it samples colder",
        {"k": _count(2, "how many samples are drawn", 2, 1024)},
    ),
    Strategy(
        "autoregressive",
        "the reference: nucleus sampling from an autoregressive model, a pass per token",
        {"top_p": _top_p(0.95)},
        build=orders.NextToken,
        noise_law=NoiseLaw.DEAF,
    ),
)
