"""Between packed documents and a model's tokens: an end token parts two documents, and ends nothing."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise

from care_eval.errors import UserError
from care_eval.models.codec import Codec
from care_eval.models.loading.configs import read_config
from care_eval.models.loading.downloads import model_folder
from care_eval.records.boundaries import BOUNDARY, without_last_boundaries
from care_eval.study.declarations.family import has_mdlm_layout
from care_eval.study.layout import StorePaths
from care_eval.study.specs import ModelSpec
from care_eval.tasks.prompts import Prompt


def packed_text(codec: Codec, prefix_ids: Sequence[int], ids: Sequence[int]) -> str:
    """A canvas as it is scored."""
    return without_last_boundaries(with_boundaries(codec, prefix_ids, ids))


def with_boundaries(codec: Codec, prefix_ids: Sequence[int], ids: Sequence[int]) -> str:
    """The text that all of `ids` add to the prefix, with a boundary for each end token."""
    ends = [-1, *(place for place, token in enumerate(ids) if token in codec.stop_ids), len(ids)]
    first, *others = (ids[start + 1 : end] for start, end in pairwise(ends))
    return BOUNDARY.join([codec.whole(prefix_ids, first), *(codec.whole((), each) for each in others)])


def packed_prompt(
    codec: Codec, number: int, documents: Iterable[Sequence[int]], prefix_tokens: int, generate_tokens: int
) -> Prompt:
    """From the documents' tokens, each followed by an end token, as in training."""
    if not codec.stop_ids:
        raise UserError("A packed model needs an end token, and its tokenizer has none. Give it stop_ids.")
    end = codec.tokenizer.eos_token_id if codec.tokenizer.eos_token_id in codec.stop_ids else min(codec.stop_ids)
    ids: list[int] = []
    for document in documents:
        ids += [*document, end]
        if len(ids) >= prefix_tokens + generate_tokens:
            break
    prefix, reference = ids[:prefix_tokens], ids[prefix_tokens : prefix_tokens + generate_tokens]
    return Prompt(number, codec.decode(prefix), prefix, packed_text(codec, prefix, reference), reference)


def require_known_packing(model: ModelSpec, store: StorePaths) -> None:
    """A study is planned before the hub's files are here, so only a name can tell it that such a model is packed."""
    if not model.on_hub or model.family != "auto" or model.packed is not None:
        return
    config = {}
    # Stored samples outlive their model.
    with suppress(UserError):
        config = dict(read_config(model_folder(model, store)))
    if has_mdlm_layout(config):
        raise UserError(
            f"{model.name} has MDLM's layout, and so may have learned from packed documents. If it has, write "
            f"mdlm-owt={model.source}. Or give it an entry under models, with packed: true or packed: false."
        )
