"""A tiny DiffusionGemma, and transformers' own `generate` on our random numbers."""

import string
from itertools import count
from unittest import mock

import torch
import transformers
from tokenizers import Tokenizer, decoders, models
from transformers.models.diffusion_gemma.generation_diffusion_gemma import EntropyBoundSampler

from care_eval.decoding.noise import Noise
from care_eval.decoding.sampling import draw_from

WORDS, CANVAS, BOS, ENDS = 64, 8, 2, (1, 10)
SPECIAL = ["<pad>", "<eos>", "<bos>", "<unk>", "<|turn>", "<|think|>", "<|channel>", "<channel|>"]
SPECIAL += ["<mask>", "<|image|>", "<turn|>"]
TEMPLATE = (
    "{{ bos_token }}{% if enable_thinking %}<|turn>system\n<|think|>\n<turn|>\n{% endif %}"
    "{% for each in messages %}<|turn>{{ each.role }}\n{{ each.content }}<turn|>\n{% endfor %}<|turn>model\n{{ '' }}"
)
TEXT = {"vocab_size": WORDS, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
TEXT |= {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 6, "initializer_range": 0.3}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
TEXT |= {"global_head_dim": 16, "num_global_key_value_heads": 1}
TEXT |= {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16}
VISION = {"model_type": "gemma4_vision", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 8}


def gemma_tokenizer():
    """As in the real one, the special tokens lie within the vocabulary."""
    words = [*SPECIAL, *f" \n{string.ascii_lowercase}{string.digits}.,:;?!'-+=()ATI"]
    letters = Tokenizer(models.BPE({word: n for n, word in enumerate(words)}, [], unk_token="<unk>"))
    letters.decoder = decoders.Fuse()
    letters.add_special_tokens(SPECIAL)
    roles = {f"{role}_token": f"<{role}>" for role in ("pad", "eos", "bos", "unk", "mask")}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=letters, chat_template=TEMPLATE, **roles)


@torch.no_grad()
def save_gemma(folder):
    config = transformers.DiffusionGemmaConfig(
        text_config=dict(TEXT), vision_config=dict(VISION), canvas_length=CANVAS, initializer_range=0.3
    )
    torch.manual_seed(0)
    network = transformers.DiffusionGemmaForBlockDiffusion(config)
    # Without this damping no canvas settles, and rounding changes the tokens of long runs.
    for layer in network.model.decoder.layers:
        layer.post_attention_layernorm.weight.fill_(0.3)
        layer.post_feedforward_layernorm.weight.fill_(0.3)
    network.model.decoder.self_conditioning.down_proj.weight.mul_(0.1)
    network.generation_config = transformers.DiffusionGemmaGenerationConfig(eos_token_id=list(ENDS), pad_token_id=0)
    network.save_pretrained(folder)
    gemma_tokenizer().save_pretrained(folder)
    return folder


def generated(network, prompts, ids, length, steps_per_canvas, seed=42, **options):
    """Each sample's tokens up to its first end token, and its passes. `ids` are the prompts' numbers."""
    noise, canvases, at = Noise(seed, ids), count(), {}
    prepare = network._prepare_denoiser_inputs

    def begin_canvas(**arguments):
        number = next(canvases)
        at.update(step=number * steps_per_canvas, end=(number + 1) * CANVAS)
        return prepare(**arguments)

    def fillers(sampler, batch_size, device):
        return (noise.uniform(at["step"], "model draft", at["end"])[:, -CANVAS:] * WORDS).long()

    def draws(probabilities, num_samples):
        addresses = noise.addresses(at["step"], "token", at["end"])[:, -CANVAS:].flatten()
        at["step"] += 1
        return draw_from(probabilities.log(), addresses)[0][:, None]

    width = 1 + max(map(len, prompts))
    padded = torch.tensor([[0] * (width - 1 - len(prompt)) + [BOS, *prompt] for prompt in prompts])
    with (
        mock.patch.object(network, "_prepare_denoiser_inputs", begin_canvas),
        mock.patch.object(EntropyBoundSampler, "initialize_canvas", fillers),
        mock.patch.object(torch, "multinomial", draws),
        # It has the passes only as a divisor.
        mock.patch.object(network, "_compute_tokens_per_forward", lambda ids, passes, *others: passes),
    ):
        output = network.generate(padded, attention_mask=padded != 0, max_new_tokens=length, **options)
    return to_first_end(output.sequences[:, width : width + length]), output.tokens_per_forward.tolist()


def to_first_end(tokens):
    return [row[: 1 + min([len(row), *(row.index(end) for end in ENDS if end in row)])] for row in tokens.tolist()]
