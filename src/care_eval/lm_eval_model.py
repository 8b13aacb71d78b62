"""The decoder as a model of lm-evaluation-harness, called `care_eval`. Importing this module registers it."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean
from typing import Any, ClassVar

# Its own models register themselves only while the registry is empty.
import lm_eval.models  # noqa: F401
from jinja2 import TemplateError
from lm_eval.api.instance import Instance
from lm_eval.api.model import LM, CacheHook
from lm_eval.api.registry import register_model

from care_eval import __version__
from care_eval.decoding.generation import generate
from care_eval.decoding.likelihood import is_greedy, masked_likelihood
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.errors import UserError, unknown_name
from care_eval.models.devices import named_device
from care_eval.models.downloads import download_model, resolved_revision
from care_eval.models.generators import open_model, placement
from care_eval.planning.abilities import require_able
from care_eval.planning.model_corrections import checkpoint_behind, departures
from care_eval.planning.registry import Registry
from care_eval.protocols.answers.expressions import mend_parser_if_used
from care_eval.protocols.answers.replies import after_thought, answer_in
from care_eval.records import print_note
from care_eval.strategies.building import procedure_of
from care_eval.study.config import FIRST_SEED, LIKELIHOOD_DRAWS
from care_eval.study.declarations.axis import AXES, without_defaults
from care_eval.study.keys import digest

_DEFAULTS: dict[str, Any] = {
    "model": None,
    "strategy": "none",
    "plugin": None,
    "generate_tokens": 128,
    "steps": None,
    **{axis.name: axis.default for axis in AXES},
    "token_temp": 0.0,
    "seed": FIRST_SEED,
    "likelihood_draws": LIKELIHOOD_DRAWS,
}
# Marks a text that is a chat. A special token's name cannot mark it, since a question may spell one out.
_TURN, _OPENING = "\0user\0", "\0assistant\0"
_ROLLING_WINDOW = 256
# A key in lm-eval's cache of responses, whose own keys are hashes.
_CACHED_UNDER = "care_eval"


def unused_settings(given: Mapping[str, Any], model_args: Mapping[str, Any]) -> dict[str, Any]:
    """Those of lm-eval's generation settings that ask for something else than the model's arguments give."""
    own = _DEFAULTS | dict(model_args)
    own["steps"] = own["steps"] or own["generate_tokens"]
    own |= dict.fromkeys(("max_gen_toks", "max_new_tokens"), own["generate_tokens"])
    own |= {"temperature": own["token_temp"], "do_sample": bool(own["token_temp"]), "top_p": 1, "num_beams": 1}
    return {name: value for name, value in given.items() if name != "until" and (name not in own or own[name] != value)}


@register_model("care_eval")
class CareEvalLM(LM):
    """Counted passes are added to the results' `config` as `nfe`, by task and kind of request; `notes` too."""

    #: The command prints the passes of this instance, which lm-eval makes and does not hand out.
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
            length, length if steps is None else steps, **{axis.name: options[axis.name] for axis in AXES}
        )
        if options["likelihood_draws"] < 1:
            raise UserError("likelihood_draws must be at least 1.")
        registry = Registry(plugins=[options["plugin"]] if options["plugin"] else [])
        # lm-eval splits its arguments at commas, and reads the word none as None.
        strategy = registry.plugins.strategy(str(options["strategy"] or "none").replace(";", ","))
        self._plugin = strategy.plugin
        self._method = procedure_of(strategy)
        self._options |= {"strategy": strategy.text, "steps": self._settings.steps}
        self._spec = registry.resolve(str(options["model"]))
        if self._spec.family in ("markov", "ngram", "autoregressive"):
            raise UserError(
                f"{self._spec.name} cannot fill masks in any text. Choose a diffusion model or a masked LM."
            )
        require_able(self._spec, strategy)
        self._place = placement(self._spec, None if device in (None, "auto") else named_device(str(device)))
        self._folder = download_model(self._spec, None)
        self._model = open_model(self._spec, None, self._place[0])
        self._denoiser = self._model.load(*self._place)
        self._batch_size = int(batch_size) if str(batch_size).isdecimal() else 8
        self._nfe: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._notes: list[str] = []
        CareEvalLM.last = self

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        """lm-eval finds a cached response by its request alone, so a cache may serve only one model and decoding."""
        super().set_cache_hook(cache_hook)
        if (cache := cache_hook.dbdict) is None:
            return
        made_by = without_defaults(self._options) | {
            "model": f"{self._spec.stem}@{resolved_revision(self._spec, None)}",
            "plugin": self._plugin and self._plugin.fingerprint,
            "chat_format": self._spec.chat_format,
            "care-eval": __version__,
        }
        is_plugin, tokenizer = self._spec.family == "plugin", str(self._model.codec.tokenizer.name_or_path)
        folder = checkpoint_behind(self._spec, tokenizer) if is_plugin else self._folder
        if folder and (corrections := departures(self._spec, folder)):
            made_by["prompt or tokens"] = corrections
        if len(cache) and (theirs := cache.get(_CACHED_UNDER, {})) != made_by:
            differing = ", ".join(name for name in made_by if theirs.get(name) != made_by[name])
            raise UserError(
                f"The cache {cache.filename} holds responses made with other settings "
                f"({differing if theirs else 'not recorded'}). Give --use_cache a new path."
            )
        if len(cache) > 1:
            self._note("requests that were found in the cache took no passes, and are not in the NFE")
        cache[_CACHED_UNDER] = made_by

    def generate_until(self, requests: Sequence[Instance]) -> list[str]:
        for request in requests:
            self._check_generation(request)
        mend_parser_if_used()
        texts, codec, cut_off = [], self._model.codec, 0
        for start in range(0, len(requests), self._batch_size):
            batch = requests[start : start + self._batch_size]
            prompts = [self._encode(request.args[0]) for request in batch]
            self._model.require_room(max(map(len, prompts)), self._settings.length)
            decoded = generate(self._denoiser, prompts, self._method, self._settings, self._noise(batch, fresh=True))
            for request, prompt, ids, nfe in zip(
                batch, prompts, decoded.tokens.tolist(), decoded.nfe.tolist(), strict=True
            ):
                stops = request.args[1].get("until", [])
                reply, tokens = codec.continuation(prompt, ids)
                answer = answer_in(codec.decode(prompt), reply, [stops] if isinstance(stops, str) else stops)
                texts.append(answer.text)
                if tokens == len(ids) and not answer.is_stopped:
                    cut_off += 1
                self._nfe[str(request.task_name)]["generate_until"].append(nfe)
        if cut_off:
            self._note(f"the length cut off {cut_off} of {len(texts)} answers: see generate_tokens")
        return texts

    def loglikelihood(self, requests: Sequence[Instance]) -> list[tuple[float, bool]]:
        choices = defaultdict(list)
        for request in requests:
            choices[request.task_name, request.doc_id, request.args[0]].append(request.args[1])
        encoded = {item: self._encode_choices(item[2], continuations) for item, continuations in choices.items()}
        results = []
        for request in requests:
            context, continuation = request.args
            prompt, endings = encoded[request.task_name, request.doc_id, context]
            if not (ending := endings[continuation]):
                raise UserError(
                    f"Item {request.doc_id} of {request.task_name} has the continuation {continuation!r}, which has no "
                    "token and would beat every other. Fill it in, or remove the item."
                )
            value, passes = self._likelihood(request, prompt, ending)
            greedy, more = is_greedy(self._denoiser, prompt, ending)
            results.append((value, greedy))
            self._nfe[str(request.task_name)]["loglikelihood"].append(passes + more)
        return results

    def loglikelihood_rolling(self, requests: Sequence[Instance]) -> list[float]:
        """A text is read in windows of 128 tokens, each after the 128 before it."""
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
        # With --cache_requests it names stored contexts, which had no roles in earlier releases.
        return f"{self._spec.stem}-roles"

    def chat_template(self, chat_template: bool | str = False) -> str:
        if isinstance(chat_template, str):
            raise UserError(f"care_eval uses the model's own chat template. Remove the name {chat_template!r}.")
        return str(self._model.codec.tokenizer.chat_template or self._spec.chat_format or "")

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        """The messages as JSON, for `_encode`; then a last one that the answer is to continue."""
        self._denoiser.leave_start_to_chat_template()
        messages = [(message["role"], message["content"]) for message in chat_history]
        opening = "" if add_generation_prompt else messages.pop()[1]
        return _TURN + json.dumps(messages, ensure_ascii=False) + _OPENING + opening

    def get_model_info(self) -> dict[str, Any]:
        counted = {
            task: {kind: {"mean": mean(counts), "total": sum(counts)} for kind, counts in kinds.items()}
            for task, kinds in self._nfe.items()
        }
        place = {"model_device": str(self._place[0]), "model_dtype": str(self._place[1])}
        return {"care_eval": self._options, **place, "nfe": counted, "notes": self._notes}

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)
            print_note(note)

    def _check_generation(self, request: Instance) -> None:
        if unused := unused_settings(request.args[1], self._options):
            self._note(f"{request.task_name} asks for {unused}, which is not applied: the model's arguments decide")
        if (request.repeats or 1) > 1 and self.cache_hook.dbdict is not None and not request.args[1].get("do_sample"):
            raise UserError(f"The cache would give all repeats of {request.task_name} one text. Remove --use_cache.")

    def _encode(self, context: str) -> list[int]:
        chat, text = self._split(context)
        return chat + self._model.codec.encode(text)

    def _encode_choices(self, context: str, continuations: list[str]) -> tuple[list[int], dict[str, list[int]]]:
        chat, text = self._split(context)
        prompt, endings = self._model.codec.encode_choices(text, continuations)
        return chat + prompt, dict(zip(continuations, endings, strict=True))

    def _split(self, context: str) -> tuple[list[int], str]:
        """The tokens of a context's chat, if it has one, and the plain text after that."""
        if not context.startswith(_TURN):
            return [], context
        chat, _, opening = context.removeprefix(_TURN).partition(_OPENING)
        codec, messages, fallback = self._model.codec, json.loads(chat), self._spec.chat_format
        if len(messages) > 1 and not codec.tokenizer.chat_template:
            self._note("the model's chat_format has no roles, so all messages stand in one user turn")
        try:
            ids = codec.encode_messages(messages, fallback)
        except TemplateError as error:
            raise UserError(
                f"The chat template of {self._spec.name} refuses these messages: {error}. "
                "Remove --system_instruction, or give --fewshot_as_multiturn false."
            ) from None
        return ids, after_thought(codec.decode(ids), opening)

    def _noise(self, requests: Sequence[Instance], fresh: bool) -> Noise:
        """An item decides the noise, so its choices share their masks. With `fresh`, each repeat has its own."""
        addresses = []
        for request in requests:
            repeat = 0
            if fresh:
                repeat = vars(request)["_repeat"] = vars(request).get("_repeat", -1) + 1
            addresses.append(int(digest(request.task_name, request.doc_id, repeat), 16))
        return Noise(self._options["seed"], addresses)

    def _likelihood(self, request: Instance, prompt: list[int], ending: list[int]) -> tuple[float, int]:
        self._model.require_room(len(prompt), len(ending))
        draws, noise = self._options["likelihood_draws"], self._noise([request], fresh=False)
        return masked_likelihood(self._denoiser, prompt, ending, draws, noise, self._batch_size)
