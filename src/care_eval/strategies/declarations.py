"""The built-in strategies, in the order of the tables. The docstring of each one's class has its exact rule."""

from dataclasses import replace
from functools import partial
from typing import Any

from care_eval.deferred import Function, deferred_imports
from care_eval.study.declarations.strategy import SHORT_BLOCKS, Correction, Dial, NoiseLaw, Requests, Setting, Strategy

with deferred_imports():
    from care_eval.decoding import orders, remasking
    from care_eval.strategies import adaptive, remdm, renoising, reranking, revision, samplers

_ranking = partial(Strategy, can_defer_ends=True)
_with_own_order = partial(Strategy, remasks=True, own_order=True)
_sampler = partial(Strategy, adaptive=True, can_defer_ends=True)


def _share(default: float, meaning: str) -> Setting:
    return Setting(default, above=0, at_most=1, meaning=meaning)


def _bar(default: float, meaning: str = "the confidence that a commit needs") -> Setting:
    return Setting(default, at_least=0, at_most=1, meaning=meaning)


def _count(default: int, meaning: str, at_least: int = 1, at_most: int = 10**6) -> Setting:
    return Setting(default, at_least=at_least, at_most=at_most, whole=True, meaning=meaning)


def _top_p(default: float) -> dict[str, Setting]:
    return {"top_p": _share(default, "the probability mass of the nucleus")}


def _rule(name: str, worst: str, build: Function, **others: Any) -> Strategy:
    settings = {"fraction": _share(0.15, "the share of the visible tokens that a step remasks")}
    rule = _ranking(name, f"commits as none, and remasks {worst}", settings, remasks=True, build=build, **others)
    return replace(rule, protocol_rule=True, corrections=(SHORT_BLOCKS,))


def _by_tau(name: str, summary: str, tau: float, settings: dict[str, Setting] | None = None, **others: Any) -> Strategy:
    """An adaptive order, whose dial is the confidence that a commit needs."""
    settings = {"tau": _bar(tau), **(settings or {})}
    return Strategy(name, summary, settings, adaptive=True, dial=Dial("tau", 0.0, 1.0), **others)


def _threshold(name: str, author: str, tau: float) -> Strategy:
    summary = f"{author} commits every candidate whose confidence is above tau"
    return _by_tau(name, summary, tau, build=adaptive.beyond_threshold, source=f"{author}'s code", can_defer_ends=True)


PROTOCOL = (
    _ranking("none", "commits the most confident candidates and never remasks"),
    _rule("random", "tokens at random", remasking.Random, reads_visible=False),
    _rule("high_entropy", "the tokens whose prediction has the highest entropy", remasking.HighEntropy),
    _rule("low_confidence", "the least probable tokens", remasking.LowConfidence),
    _rule("conf_entropy", "the tokens with the highest (1 - probability) x entropy", remasking.ConfEntropy),
    _rule("agreement", "the tokens furthest behind the model's first choice", remasking.Agreement),
    _rule("running_confidence", "the tokens least probable on average since their commit", remasking.RunningConfidence),
    Strategy("origin", "Dream commits each mask by chance", build=orders.Independently, noise_law=NoiseLaw.RANDOM),
    _ranking("maskgit", "Dream commits the most confident candidates, at its own pace", build=orders.dream_maskgit),
    _ranking(
        "entropy", "Dream commits where the entropy is lowest", build=orders.dream_entropy, noise_law=NoiseLaw.ENTROPY
    ),
    Strategy("random_order", "commits masks in a random order", build=orders.AtRandom, noise_law=NoiseLaw.RANDOM),
    Strategy("left_to_right", "commits the leftmost masks", build=orders.LeftToRight, noise_law=NoiseLaw.POSITION),
)

_NUCLEUS = Correction(lambda use: use.has_nucleus and use.samples_tokens, "kept the token that crosses top_p", True)


def _remdm(kind: str, build: Function, how: str, settings: dict[str, Setting], **others: Any) -> Strategy:
    summary, settings = f"ReMDM commits as ancestral, and remasks {how}", settings | _top_p(1.0)
    shared = Strategy(f"remdm_{kind}", summary, settings, remasks=True, plain="ancestral", corrections=(_NUCLEUS,))
    return replace(shared, build=build, source="ReMDM, 2503.00307", reads_visible=False, **others)


REMDM = (
    Strategy(
        "ancestral",
        "MDLM commits each mask by chance, on a linear schedule, and reuses a pass while the canvas is unchanged",
        _top_p(1.0),
        build=remdm.Ancestral,
        noise_law=NoiseLaw.RANDOM,
        source="MDLM",
        corrections=(_NUCLEUS,),
    ),
    _remdm(
        "cap", remdm.cap, "each token with a chance of at most eta", {"eta": _share(0.008, "the cap on the chance")}
    ),
    _remdm(
        "rescale",
        remdm.rescale,
        "each token with eta times the largest chance that the schedule allows",
        {"eta": _share(0.015, "the share of the largest chance")},
    ),
    _remdm(
        "conf",
        remdm.conf,
        "a token more often the less confident its commit was",
        {},
        adaptive=True,
        # It reads the confidences, which the nucleus changes for a greedy draw too.
        corrections=(_NUCLEUS._replace(reaches=lambda use: use.has_nucleus),),
    ),
    _remdm(
        "loop",
        remdm.loop,
        "at random while it holds the visible share at alpha",
        {
            "eta": _share(0.02, "a token's chance to be remasked in a step of the hold"),
            "alpha": Setting(0.9, above=0, below=1, meaning="the visible share during the hold"),
            "t_on": Setting(0.55, above=0, below=1, meaning="when the hold begins, as time runs from 1 to 0"),
            "t_off": Setting(0.05, above=0, below=1, meaning="when the hold ends"),
        },
        conflict=lambda own: (
            "t_off must be below t_on, since time runs from 1 to 0" if own["t_off"] >= own["t_on"] else ""
        ),
    ),
)

REVISION = (
    _with_own_order(
        "rcr",
        "RCR keeps the tokens and candidates that were drawn most confidently, and masks the rest",
        {"running_max": Setting(False, meaning="whether a refilled position keeps its highest confidence")},
        build=reranking.rcr,
        source="MDPO, 2508.13148",
        reads_visible=False,
        reopens_blocks=True,
        corrections=(Correction(lambda use: use.has_blocks, "never remasked a token of an earlier block"),),
    ),
    _with_own_order(
        "p2",
        "P2 draws at every position, and masks those whose draws are least probable",
        {"eta": Setting(1.0, at_least=0, meaning="the factor on a visible token's score; more remasks more")},
        build=reranking.p2,
        noise_law=NoiseLaw.LOG_PROBABILITY,
        source="P2 self-planning, 2502.03540",
        corrections=(Correction(lambda use: use.samples_tokens, "scored a draw without its Gumbel noise"),),
    ),
    Strategy(
        "t2m",
        "T2M commits as none, and remasks the tokens whose probability is under tau",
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
        "CoRe commits as none, and now and then hides m tokens for a pass and redraws the least probable",
        {"every": _count(8, "the steps between two redraws"), "m": _count(32, "how many tokens are hidden")},
        remasks=True,
        build=revision.ContextRobust,
        source="CoRe, 2602.04096",
    ),
    _by_tau(
        "wino",
        "WINO commits every confidence above tau, and remasks the tokens that the rest of the text makes improbable",
        0.6,
        {"verify": _bar(0.9, "the probability under which a token is remasked")},
        remasks=True,
        own_order=True,
        build=revision.wino,
        source="WINO, 2507.18578",
        reads_visible=False,
        reads_shadow=True,
    ),
)

_GAMMA = {"gamma": Setting(0.1, at_least=0, meaning="the bound on the summed entropy, in nats")}
_GAMMA_DIAL = Dial("gamma", 0.0001, 10000.0)

PARALLEL = (
    _ranking(
        "margin",
        "commits where the model's first choice is furthest ahead of its second",
        build=orders.ByMargin,
        noise_law=NoiseLaw.MARGIN,
        source="2502.06768",
    ),
    _ranking(
        "entropy_top_p",
        "Dream commits where the entropy within the nucleus is lowest",
        _top_p(0.95),
        build=orders.dream_entropy,
        noise_law=NoiseLaw.ENTROPY,
        source="Dream's evaluation",
    ),
    _by_tau(
        "threshold",
        "Fast-dLLM commits every candidate whose confidence is at least tau",
        0.9,
        build=adaptive.AboveThreshold,
        source="Fast-dLLM, 2505.22618",
        can_defer_ends=True,
    ),
    _ranking(
        "factor",
        "Fast-dLLM commits the n most confident candidates while (n + 1)(1 - confidence) is at most f",
        {"f": Setting(1.0, above=0, meaning="the bound; more commits more")},
        build=adaptive.WithinFactor,
        source="Fast-dLLM, 2505.22618",
        adaptive=True,
        dial=Dial("f", 0.001, 1000.0),
        corrections=(Correction(lambda use: True, "did not commit the last mask with the one before it"),),
    ),
    Strategy(
        "eb_sampler",
        "EB-Sampler commits by rising entropy, while the entropies' sum less the largest is at most gamma",
        _GAMMA,
        build=adaptive.EntropyBounded,
        noise_law=NoiseLaw.ENTROPY,
        source="2505.24857",
        adaptive=True,
        dial=_GAMMA_DIAL,
    ),
    _by_tau(
        "klass",
        "KLASS commits every confidence above tau whose prediction has been steady",
        0.9,
        {
            "eps": Setting(0.01, above=0, meaning="the KL divergence between steps that still counts as steady"),
            "history": _count(2, "how many steady steps a commit needs"),
        },
        build=adaptive.Stable,
        source="2511.05664",
        corrections=(Correction(lambda use: use.has_blocks, "forgot its last prediction at each new block"),),
    ),
    Strategy(
        "dus",
        "DUS commits a coarse grid of positions, and then ever finer ones",
        {"base": _count(2, "how many times finer each grid is", at_least=2)},
        build=orders.Dilated,
        noise_law=NoiseLaw.DEAF,
        source="2506.19037",
    ),
)

SAMPLERS = (
    _sampler(
        "saber",
        "Saber commits what beats the mean confidence so far, and remasks the tokens whose confidence fell most",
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
        "Info-Gain tries several sets of commits, and keeps the one that costs and leaves the least entropy",
        {
            "candidates": _count(8, "how many sets are tried, at a pass each", 1, 1024),
            "position_temp": Setting(0.2, above=0, meaning="how far the sets stray from the most confident one"),
            "tau": _bar(0.8, "the confidence that needs no look-ahead; 0 is off"),
            "variant": Setting("info_gain", choices=("info_gain", "lookum"), meaning="lookum counts only what is left"),
            "standalone": Setting(False, meaning="the authors' other version, with a token a step"),
        },
        build=samplers.InfoGain,
        sampler=Requests(canvases="candidates"),
        source="Info-Gain's code",
    ),
    _sampler(
        "soar",
        "SOAR runs a beam search over the order of commits, which narrows to one canvas where the model is sure",
        {"beam": _count(2, "how many canvases are kept, at a pass each", 1, 1024)},
        build=samplers.Soar,
        sampler=Requests(canvases="beam"),
        source="SOAR's code",
        dial=Dial("beam", 1, 16),
        own_pace=True,
    ),
    _sampler(
        "dawn",
        "DAWN commits together the confident candidates that do not attend to one another",
        {
            "tau_sink": _bar(0.01, "the mean attention above which a position is ignored as a sink"),
            "tau_edge": _bar(0.07, "the attention that links two positions"),
            "tau_induce": _bar(0.7, "the confidence needed with a link to a sure token"),
            "tau_low": _bar(0.7, "the confidence needed with no link to another commit"),
            "layers": _count(4, "how many last layers' attention is averaged"),
        },
        build=samplers.Dawn,
        sampler=Requests(attention="layers"),
        source="DAWN's code",
        dial=Dial("tau_low", 0.0, 0.9),
        own_pace=True,
    ),
)

#: These come with block-diffusion models, and run on any other too.
BLOCK_SAMPLERS = (
    _threshold("sdar", "SDAR", 0.85),
    _threshold("llada2", "LLaDA2.0", 0.95),
    _by_tau(
        "llada2_edit",
        "LLaDA2.1 commits as llada2, and replaces each token whose rival has a confidence above tau_edit",
        0.95,
        {
            "tau_edit": _bar(0.9, "the confidence that a replacement needs"),
            "passes": _count(16, "the most passes that only edit a full block", 0, 1024),
        },
        remasks=True,
        own_order=True,
        plain="llada2",
        build=adaptive.editing,
        source="LLaDA2.1's code",
    ),
    _by_tau(
        "fast_dllm_v2",
        "Fast-dLLM v2 commits a block's first token, and then every confidence above tau, one part after another",
        0.9,
        {"sub": _count(8, "the length of a part")},
        build=adaptive.BySubBlocks,
        source="Fast-dLLM v2's code",
    ),
    _ranking("bd3lm", "dLLM decodes its bd3lm models exactly as none does", source="dLLM's code"),
    _with_own_order(
        "diffusion_gemma",
        "DiffusionGemma redraws its whole block as it cools, and keeps the draws that eb_sampler would commit",
        {
            **_GAMMA,
            "passes": _count(48, "the most passes of a block"),
            "t_max": Setting(0.8, above=0, meaning="the first temperature, times a token_temp above 0"),
            "t_min": Setting(0.4, at_least=0, meaning="the temperature that it falls towards"),
            "stability": _count(1, "how many passes with the same argmax end a block", at_least=0),
            "confidence": Setting(0.005, at_least=0, meaning="the mean entropy under which a stable block ends"),
        },
        own_temperatures=True,
        build=renoising.diffusion_gemma,
        noise_law=NoiseLaw.DEAF,
        source="transformers' code",
        adaptive=True,
        dial=_GAMMA_DIAL,
    ),
)

CONTROLS = (
    Strategy(
        "best_of",
        "draws k samples of none and keeps the most probable, which acts like a lower temperature",
        {"k": _count(2, "how many samples are drawn", 2, 1024)},
    ),
    Strategy(
        "autoregressive",
        "draws from the nucleus of an autoregressive model, at a pass per token",
        _top_p(0.95),
        build=orders.NextToken,
        noise_law=NoiseLaw.DEAF,
    ),
)
