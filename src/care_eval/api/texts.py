"""Writing and scoring a few texts in the caller's process. Nothing is stored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from care_eval.decoding.canvas import History
from care_eval.decoding.denoiser import Denoiser
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.deferred import deferred_imports
from care_eval.errors import UserError
from care_eval.models.chain import Chain
from care_eval.models.codec import Codec, packed_text, with_boundaries
from care_eval.models.downloads import download_model
from care_eval.models.generators import open_model, placement
from care_eval.models.markov import MarkovDenoiser
from care_eval.planning.abilities import require_able, require_able_to_serve, require_whole_canvas
from care_eval.planning.options import Many, listed
from care_eval.planning.registry import Registry
from care_eval.planning.scoring import resolve_scorers
from care_eval.records.boundaries import spelt_out
from care_eval.strategies.building import procedure_of, procedure_of_class
from care_eval.study.config import DEFAULT_SCORER, FIRST_SEED
from care_eval.study.declarations.axis import optional_in
from care_eval.study.specs import ModelSpec
from care_eval.study.strategies import AUTOREGRESSIVE, parse_strategy
from care_eval.tasks.corpora import PASSAGE_WORDS, sotu_passages

# This imports the libraries of all metrics, which `sample` does not need.
with deferred_imports():
    from care_eval.stages.score_files import score_files

MASK = "░"


class Change(NamedTuple):
    step: int
    #: commit, remask, edit, or fill for the commits of the pass after the last step.
    action: str
    position: int
    token: str
    #: The token's probability when it was committed.
    probability: float
    #: What the order or the rule ranked it by. NaN if it ranked by nothing.
    score: float


@dataclass(frozen=True)
class Sample:
    prompt: str
    text: str
    nfe: int
    remasks: int
    token_ids: list[int] = field(repr=False)
    #: The continuation after each step, with ░ for each mask.
    canvases: list[str] = field(repr=False)
    #: Each commit and remask, in order.
    changes: list[Change] = field(default_factory=list, repr=False, compare=False)


def score(
    generations: str | Path, references: str | Path, evaluator: str | None = None, featurizer: str | None = None
) -> dict[str, Any]:
    """The metrics of a file of texts that were made anywhere, as `care-eval score` gives them."""
    scorers = resolve_scorers(evaluator or DEFAULT_SCORER, featurizer or DEFAULT_SCORER, Registry())
    return score_files(Path(generations), Path(references), *scorers)


def sample(
    model: str | Path,
    strategy: str | type,
    prompts: Many[str],
    *,
    steps: int = 16,
    generate_tokens: int = 16,
    unmask_temp: float = 0,
    token_temp: float = 1,
    seed: int = FIRST_SEED,
    plugin: Many[str | Path] = (),
    **settings: Any,
) -> list[Sample]:
    """Continue each prompt here, where `print` and a debugger work. The last model stays loaded.

    `strategy` is a name, or a subclass of RemaskingStrategy, UnmaskingOrder or Sampler with its `settings`.
    """
    registry, texts = Registry(plugins=listed(plugin)), listed(prompts)
    axes = {name: settings.pop(name) for name in optional_in(settings)}
    spec = registry.resolve(str(model))
    if isinstance(strategy, str):
        named = registry.plugins.strategy(parse_strategy(strategy).with_settings(settings))
        if named.name == AUTOREGRESSIVE:
            if spec.family not in ("auto", "autoregressive"):
                raise UserError(f"{spec.name} is not autoregressive. Give it a strategy such as none or left_to_right.")
            # As in a study, it has no steps to vary: a pass predicts one token.
            spec, steps = spec.as_autoregressive(), generate_tokens
        require_whole_canvas(spec, named)
        require_able(spec, named)
        procedure = procedure_of(named)
    else:
        procedure = procedure_of_class(strategy, **settings)
    if procedure.program is not None:
        name = strategy if isinstance(strategy, str) else strategy.__name__
        require_able_to_serve(spec, name, bool(procedure.program.attention_layers))
    decoding = DecodeSettings(generate_tokens, steps, unmask_temp, token_temp, **axes)
    if not texts:
        raise UserError("Give at least one prompt. It may be empty.")
    denoiser, codec, ids = _prepared(spec, texts, generate_tokens)
    rows = range(len(ids))
    decoded = generate(denoiser, ids, procedure, decoding, Noise(seed, rows), traced=rows)

    samples, packed = [], codec if spec.is_packed and isinstance(codec, Codec) else None

    def spell(prompt: Sequence[int], tokens: Sequence[int]) -> str:
        return spelt_out(with_boundaries(packed, prompt, tokens)) if packed else codec.whole(prompt, tokens)

    for row, prompt, tokens in zip(rows, ids, decoded.tokens.tolist(), strict=True):
        history = decoded.histories[row]
        changes = [
            Change(event["step"], event["action"], event["position"], spell(prompt, [event["token"]]), *why)
            for event, why in zip(history.events, history.reasons, strict=True)
        ]
        canvases = [_drawn(canvas, partial(spell, prompt)) for canvas in _canvases(history, generate_tokens)]
        text = spelt_out(packed_text(packed, prompt, tokens)) if packed else codec.continuation(prompt, tokens)[0]
        nfe, remasks = int(decoded.nfe[row]), int(decoded.remasks[row])
        samples.append(Sample(texts[row], text, nfe, remasks, tokens, canvases, changes))
    return samples


def _canvases(history: History, length: int) -> Iterator[list[int | None]]:
    """The tokens after each step, with None for a mask."""
    canvas: list[int | None] = [None] * length
    for step in range(max(len(history.trace), history.events[-1]["step"] + 1)):
        for event in history.events:
            if event["step"] == step:
                canvas[event["position"]] = None if event["action"] in ("remask", "edit") else event["token"]
        yield list(canvas)


def _drawn(canvas: Sequence[int | None], spell: Callable[[Sequence[int]], str]) -> str:
    """Neighbours are spelt together, since a character can take several tokens."""
    runs = [list(run) for _, run in groupby(canvas, lambda token: token is None)]
    return "".join(
        f" {MASK}" * len(run) if run[0] is None else spell([t for t in run if t is not None]) for run in runs
    )


def _prepared(model: ModelSpec, texts: list[str], length: int) -> tuple[Denoiser, Chain | Codec, list[list[int]]]:
    """The model, what spells its tokens, and the tokens of each prompt."""
    if model.is_chain:
        return MarkovDenoiser(_chain(), length, model.block_size or 0), _chain(), list(map(_chain().read, texts))
    if model.source is None:
        raise UserError(f"{model.name} writes no text. Choose a model from `care-eval list`.")
    if model.family == "plugin" and not _loaded(model)[0].file.is_current:
        _loaded.cache_clear()
    opened, denoiser = _loaded(model)
    ids = list(map(opened.codec.encode, texts))
    opened.require_room(max(map(len, ids)), length)
    return denoiser, opened.codec, ids


@cache
def _chain() -> Chain:
    return Chain.fit(lambda: sotu_passages(PASSAGE_WORDS))


@lru_cache(maxsize=1)
def _loaded(model: ModelSpec) -> tuple[Any, Denoiser]:
    download_model(model, None)
    opened = open_model(model, None)
    return opened, opened.load(*placement(model))
