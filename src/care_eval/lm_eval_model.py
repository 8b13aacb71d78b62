"""The decoder as a model of lm-evaluation-harness, called `care_eval`. Importing this module registers it."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import mean
from typing import Any, ClassVar

# Its own models register themselves only while the registry is empty.
import lm_eval.models  # noqa: F401
from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.api.registry import register_model

from care_eval.decoding.likelihood import is_greedy, masked_likelihood
from care_eval.decoding.methods import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.errors import UserError, unknown_name
from care_eval.models.downloads import download_model
from care_eval.models.generators import open_model, placement
from care_eval.stages.methods import method_of
from care_eval.study.config import FIRST_SEED, LIKELIHOOD_DRAWS
from care_eval.study.keys import digest
from care_eval.study.registry import Registry
from care_eval.tasks.harness import until

_DEFAULTS: dict[str, Any] = {
    "model": None,
    "strategy": "none",
    "plugin": None,
    "generate_tokens": 128,
    "steps": None,
    "unmask_temp": 0.0,
    "token_temp": 0.0,
    "seed": FIRST_SEED,
    "likelihood_draws": LIKELIHOOD_DRAWS,
}
# Marks a text that is one user turn. A special token's name cannot mark it, since a question may spell one out.
_TURN, _OPENING = "\0user\0", "\0assistant\0"
_ROLLING_WINDOW = 256


@register_model("care_eval")
class CareEvalLM(LM):
    """Counted passes are added to the results' `config` as `nfe`, by task and kind of request."""

    #: For the command line, where lm-eval makes the instance.
    last: ClassVar["CareEvalLM | None"] = None

    def __init__(self, batch_size: int | str = 1, max_batch_size: Any = None, device: Any = None, **given: Any) -> None:
        super().__init__()
        for name in given.keys() - _DEFAULTS.keys():
            raise unknown_name("model argument", name, _DEFAULTS)
        self._options = options = _DEFAULTS | given
        if options["model"] is None:
            raise UserError("Name a model, as in --model_args model=llada-8b-base,strategy=high_entropy.")
        length, steps = options["generate_tokens"], options["steps"]
        self._settings = DecodeSettings(
            length, length if steps is None else steps, options["unmask_temp"], options["token_temp"]
        )
        if options["likelihood_draws"] < 1:
            raise UserError("likelihood_draws must be at least 1.")
        registry = Registry(plugins=filter(None, [options["plugin"]]))
        # lm-eval splits its arguments at commas, and reads the word none as None.
        strategy = registry.strategies.canonical(str(options["strategy"] or "none").replace(";", ","))
        self._method = method_of(strategy, registry.strategies.plugin_of(strategy))
        self._options |= {"strategy": strategy, "steps": self._settings.steps}
        self._spec = registry.resolve(str(options["model"]))
        if self._spec.family in ("markov", "ngram", "autoregressive"):
            raise UserError(
                f"{self._spec.name} cannot fill masks in any text. Choose a diffusion model or a masked LM."
            )
        download_model(self._spec, None)
        self._model = open_model(self._spec, None)
        self._denoiser = self._model.load(*placement(self._spec))
        self._batch_size = int(batch_size) if str(batch_size).isdecimal() else 8
        self._nfe: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        CareEvalLM.last = self

    def generate_until(self, requests: Sequence[Instance]) -> list[str]:
        texts = []
        for batch in (
            requests[start : start + self._batch_size] for start in range(0, len(requests), self._batch_size)
        ):
            prompts = [self._encode(request.args[0]) for request in batch]
            self._model.require_room(max(map(len, prompts)), self._settings.length)
            decoded = generate(
                self._denoiser, prompts, self._method, self._settings, self._noise(batch, "generate_until")
            )
            for request, prompt, ids, nfe in zip(
                batch, prompts, decoded.tokens.tolist(), decoded.nfe.tolist(), strict=True
            ):
                stops = request.args[1].get("until", [])
                texts.append(
                    until(self._model.codec.continuation(prompt, ids)[0], [stops] if isinstance(stops, str) else stops)
                )
                self._nfe[str(request.task_name)]["generate_until"].append(nfe)
        return texts

    def loglikelihood(self, requests: Sequence[Instance]) -> list[tuple[float, bool]]:
        results = []
        for request in requests:
            context, continuation = request.args
            if context.startswith(_TURN):
                prompt, ending = self._encode(context), self._model.codec.encode(continuation)
            else:
                prompt, ending = self._model.codec.encode_pair(context, continuation)
            value, passes = self._likelihood(request, prompt, ending)
            greedy, more = is_greedy(self._denoiser, prompt, ending)
            results.append((value, greedy))
            self._nfe[str(request.task_name)]["loglikelihood"].append(passes + more)
        return results

    def loglikelihood_rolling(self, requests: Sequence[Instance]) -> list[float]:
        """In windows of 128 tokens, each after the 128 before it."""
        results, half = [], _ROLLING_WINDOW // 2
        for request in requests:
            ids = self._model.codec.encode(request.args[0])
            windows = [
                (ids[max(0, start - half) : start], ids[start : start + half]) for start in range(0, len(ids), half)
            ]
            found = [self._likelihood(request, *window) for window in windows]
            results.append(sum(value for value, _ in found))
            self._nfe[str(request.task_name)]["loglikelihood_rolling"].append(sum(passes for _, passes in found))
        return results

    @property
    def tokenizer_name(self) -> str:
        return self._spec.stem

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        """All messages go into one user turn, but for a last one that the answer is to continue."""
        self._denoiser.leave_start_to_chat_template()
        messages = [message["content"] for message in chat_history]
        opening = "" if add_generation_prompt else messages.pop()
        return _TURN + "\n\n".join(messages) + _OPENING + opening

    def get_model_info(self) -> dict[str, Any]:
        counted = {
            task: {kind: {"mean": mean(counts), "total": sum(counts)} for kind, counts in kinds.items()}
            for task, kinds in self._nfe.items()
        }
        return {"care_eval": self._options, "nfe": counted}

    def _encode(self, context: str) -> list[int]:
        codec = self._model.codec
        if not context.startswith(_TURN):
            return codec.encode(context)
        question, _, opening = context.removeprefix(_TURN).rpartition(_OPENING)
        return codec.encode_chat(question, self._spec.chat_format) + codec.encode(opening)

    def _noise(self, requests: Sequence[Instance], kind: str) -> Noise:
        """By the item, so that its choices share their masks. A repeated generation gets fresh noise."""
        addresses = []
        for request in requests:
            repeat = vars(request)["_repeat"] = vars(request).get("_repeat", -1) + 1
            addresses.append(int(digest(request.task_name, request.doc_id, repeat * (kind == "generate_until")), 16))
        return Noise(self._options["seed"], addresses)

    def _likelihood(self, request: Instance, prompt: list[int], ending: list[int]) -> tuple[float, int]:
        self._model.require_room(len(prompt), len(ending))
        draws, noise = self._options["likelihood_draws"], self._noise([request], "loglikelihood")
        return masked_likelihood(self._denoiser, prompt, ending, draws, noise, self._batch_size)
