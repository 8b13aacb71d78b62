"""Tiny checkpoints with each family's real tensor names, config keys and tokenizer files."""

import json
from dataclasses import dataclass

import sentencepiece
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from benchmarks.stand_ins import in_llada_names, llada_json
from support.checkpoints import VOCABULARY, save_masked_lm, sotu_texts, trained
from support.gemma import save_gemma

WIDTH, HEADS, LAYERS, MLP, EXPERTS = 32, 4, 2, 48, 4
#: More than the tokenizers have tokens, as in the real models.
ROWS = 640
#: The ids of the tokens that each tokenizer adds, in this order.
END, START, END_OF_TURN, MASK = range(VOCABULARY, VOCABULARY + 4)
REMOTE = {"auto_map": {"AutoConfig": "remote.Config", "AutoModel": "remote.Model"}}
DECODER = {
    "vocab_size": ROWS,
    "hidden_size": WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 2,
    "intermediate_size": MLP,
    "hidden_act": "silu",
    "max_position_embeddings": 256,
    # Unlike any class's default, so that a value that is not passed on shows.
    "rope_theta": 50.0,
    "rms_norm_eps": 1e-2,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
}


@dataclass(frozen=True)
class Conventions:
    mask: int
    before: tuple = ()
    shift: bool = False
    end: int = END
    #: Needed where nothing in the files tells the family.
    declared: str = "auto"


FAMILIES = {
    "llada": Conventions(MASK),
    "llada_moe": Conventions(MASK),
    "dream": Conventions(MASK, (START,), shift=True),
    "diffullama": Conventions(811, (1,), shift=True, end=2, declared="diffullama"),
    "a2d_qwen2": Conventions(MASK),
    "a2d_qwen3": Conventions(MASK),
    "bert_chat": Conventions(4, end=1),
    "mdlm": Conventions(VOCABULARY + 1, (END,)),
}


def random_tensors(shapes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    tensors = {name: 0.25 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return {name: tensor + ("norm" in name or "ln_f" in name) for name, tensor in tensors.items()}


def decoder_shapes(config, biases=False, qk_norm=False):
    size = config.get("head_dim", WIDTH // HEADS)
    rows = {"q": HEADS * size, "k": config["num_key_value_heads"] * size, "v": config["num_key_value_heads"] * size}
    layer = {"input_layernorm.weight": (WIDTH,), "post_attention_layernorm.weight": (WIDTH,)}
    layer |= {f"self_attn.{name}_proj.weight": (count, WIDTH) for name, count in rows.items()}
    layer["self_attn.o_proj.weight"] = (WIDTH, rows["q"])
    if biases:
        layer |= {f"self_attn.{name}_proj.bias": (count,) for name, count in rows.items()}
    if qk_norm:
        layer |= {f"self_attn.{name}_norm.weight": (size,) for name in "qk"}
    if "num_experts" in config:
        layer["mlp.gate.weight"] = (EXPERTS, WIDTH)
    for mlp in [f"mlp.experts.{e}" for e in range(EXPERTS)] if "num_experts" in config else ["mlp"]:
        layer |= {f"{mlp}.{name}_proj.weight": (MLP, WIDTH) for name in ("gate", "up")}
        layer[f"{mlp}.down_proj.weight"] = (WIDTH, MLP)
    shapes = dict.fromkeys(("model.embed_tokens.weight", "lm_head.weight"), (config["vocab_size"], WIDTH))
    shapes["model.norm.weight"] = (WIDTH,)
    return shapes | {f"model.layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}


def write(folder, config, tensors):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "remote.py").write_text("raise SystemExit('remote code ran')")
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.safetensors")


def save_fast_tokenizer(folder, added):
    """tokenizer.json with no mask_token set, as LLaDA's."""
    tokenizer = Tokenizer.from_str(trained("bytes"))
    tokenizer.add_special_tokens(added)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=added[0]).save_pretrained(folder)


def save_qwen_tokenizer(folder, mask="<|mask|>", **more):
    """vocab.json and merges.txt, with a config that names remote code."""
    Tokenizer.from_str(trained("bytes")).model.save(str(folder))
    added = ["<|endoftext|>", "<|beginoftext|>", "<|im_end|>", mask]
    config = {
        "tokenizer_class": "DreamTokenizer",
        "auto_map": {"AutoTokenizer": ["remote.DreamTokenizer", None]},
        "added_tokens_decoder": {END + n: {"content": token, "special": True} for n, token in enumerate(added)},
        **dict.fromkeys(("eos_token", "pad_token", "unk_token"), added[0]),
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config | more))


def save_sentencepiece_tokenizer(folder):
    with (folder / "tokenizer.model").open("wb") as file:
        texts = (text.encode("ascii", "ignore").decode() for text in sotu_texts())
        options = {"model_type": "bpe", "character_coverage": 1.0, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=texts, model_writer=file, vocab_size=900, **options)
    specials = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer", **specials}))


def mdlm_shapes(vocabulary, width, cond, blocks, heads):
    def linear(name, outputs, inputs):
        return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}

    block = {"norm1.weight": (width,), "norm2.weight": (width,), **linear("adaLN_modulation", 6 * width, cond)}
    block |= {"attn_qkv.weight": (3 * width, width), "attn_out.weight": (width, width)}
    block |= linear("mlp.0", 4 * width, width) | linear("mlp.2", width, 4 * width)
    shapes = {"vocab_embed.embedding": (vocabulary, width), "rotary_emb.inv_freq": (width // heads // 2,)}
    shapes |= linear("sigma_map.mlp.0", cond, 256) | linear("sigma_map.mlp.2", cond, cond)
    shapes |= {f"blocks.{n}.{name}": shape for n in range(blocks) for name, shape in block.items()}
    shapes |= {"output_layer.norm_final.weight": (width,), **linear("output_layer.linear", vocabulary, width)}
    shapes |= linear("output_layer.adaLN_modulation", 2 * width, cond)
    return {f"backbone.{name}": shape for name, shape in shapes.items()}


def save_mdlm(folder, vocabulary=VOCABULARY + 2, tokenizer=True):
    sizes = {"vocab_size": vocabulary, "hidden_dim": WIDTH, "cond_dim": 8, "n_blocks": LAYERS, "n_heads": HEADS}
    tensors = random_tensors(mdlm_shapes(*sizes.values()))
    tensors["backbone.sigma_map.mlp.0.weight"] *= 0.3
    tensors["backbone.rotary_emb.inv_freq"] = 10000 ** -(torch.arange(0, 8, 2) / 8)
    layout = {"architectures": ["MDLM"], "model_type": "mdlm", "model_length": 128, "time_conditioning": False}
    write(folder, REMOTE | layout | sizes, tensors)
    if tokenizer:
        save_fast_tokenizer(folder, ["<|endoftext|>"])
        config = json.loads((folder / "tokenizer_config.json").read_text())
        (folder / "tokenizer_config.json").write_text(json.dumps(config | {"bos_token": "<|endoftext|>"}))
    return folder


BLOCK_FAMILIES = ("sdar", "llada2", "fast_dllm_v2", "bd3lm_qwen2", "bd3lm_qwen3")


def llada2_shapes():
    def mlp(at, width):
        return {f"{at}.{name}_proj.weight": (width, WIDTH) for name in ("gate", "up")} | {
            f"{at}.down_proj.weight": (WIDTH, width)
        }

    layer = {f"{name}_layernorm.weight": (WIDTH,) for name in ("input", "post_attention")}
    layer |= {f"attention.{name}_layernorm.weight": (16,) for name in ("query", "key")}
    layer |= {"attention.query_key_value.weight": (8 * 16, WIDTH), "attention.dense.weight": (WIDTH, 4 * 16)}
    sparse = {"mlp.gate.weight": (8, WIDTH), "mlp.gate.expert_bias": (8,), **mlp("mlp.shared_experts", 12)}
    sparse |= {name: shape for e in range(8) for name, shape in mlp(f"mlp.experts.{e}", 12).items()}
    shapes = dict.fromkeys(("model.word_embeddings.weight", "lm_head.weight"), (ROWS, WIDTH))
    layers = enumerate([layer | mlp("mlp", MLP), layer | sparse])
    return (
        shapes
        | {"model.norm.weight": (WIDTH,)}
        | {f"model.layers.{n}.{k}": v for n, own in layers for k, v in own.items()}
    )


def save_block_family(family, folder):
    if family == "sdar":
        config = DECODER | REMOTE | {"architectures": ["SDARForCausalLM"], "model_type": "sdar", "head_dim": 16}
        config |= {"attn_implementation": "flex_attention", "fuse_cross_entropy": True, "rope_scaling": None}
        write(folder, config, random_tensors(decoder_shapes(config, qk_norm=True)))
        save_qwen_tokenizer(folder, "<|MASK|>")
    elif family == "fast_dllm_v2":
        config = DECODER | REMOTE | {"architectures": ["Fast_dLLM_QwenForCausalLM"], "model_type": "Fast_dLLM_Qwen"}
        write(folder, config | {"bd_size": 4, "use_cache": True}, random_tensors(decoder_shapes(config, biases=True)))
        save_qwen_tokenizer(folder, "|<MASK>|")
    elif family == "llada2":
        config = DECODER | REMOTE | {"architectures": ["LLaDA2MoeModelLM"], "model_type": "llada2_moe", "head_dim": 16}
        config |= {"num_experts": 8, "num_experts_per_tok": 2, "n_group": 4, "topk_group": 2, "num_shared_experts": 1}
        config |= {"moe_intermediate_size": 12, "first_k_dense_replace": 1, "routed_scaling_factor": 2.5}
        config |= {"partial_rotary_factor": 0.5, "score_function": "sigmoid", "use_bias": False, "rope_scaling": None}
        write(folder, config, random_tensors(llada2_shapes()))
        save_fast_tokenizer(folder, ["<|endoftext|>", "<|startoftext|>", "<|role_end|>", "<|mask|>"])
    else:
        save_family(family.replace("bd3lm", "a2d"), folder)


def save_family(family, folder):
    if family == "diffusion_gemma":
        save_gemma(folder)
    elif family in BLOCK_FAMILIES:
        save_block_family(family, folder)
    elif family == "llada":
        write(folder, REMOTE | llada_json(DECODER, MASK, END), in_llada_names(random_tensors(decoder_shapes(DECODER))))
        save_fast_tokenizer(folder, ["<|endoftext|>", "<|startoftext|>", "<|eot_id|>", "<|mdm_mask|>"])
    elif family == "llada_moe":
        config = DECODER | REMOTE | {"architectures": ["LLaDAMoEModel"], "model_type": "llada", "qk_layernorm": True}
        config |= {"num_experts": EXPERTS, "num_experts_per_tok": 2, "expert_intermediate_size": MLP}
        config |= {"dense_intermediate_size": 99, "moe_layer_freq": [1] * LAYERS, "partial_rotary_factor": 1}
        config |= dict.fromkeys(("norm_topk_prob", "shared_expert_intermediate_size", "clip_qkv", "intermediate_size"))
        write(folder, config, random_tensors(decoder_shapes(config, qk_norm=True)))
        save_fast_tokenizer(folder, ["<|endoftext|>", "<|startoftext|>", "<|role_end|>", "<|mask|>"])
    elif family == "dream":
        config = DECODER | REMOTE | {"architectures": ["DreamModel"], "model_type": "Dream", "mask_token_id": MASK}
        config |= {"bos_token_id": END, "eos_token_id": END, "pad_token_id": END, "sliding_window": None}
        write(folder, config, random_tensors(decoder_shapes(config, biases=True)))
        save_qwen_tokenizer(folder, bos_token="<|beginoftext|>", mask_token="<|mask|>")
    elif family == "diffullama":
        config = DECODER | {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 960}
        write(folder, config, random_tensors(decoder_shapes(config)))
        save_sentencepiece_tokenizer(folder)
    elif family.startswith("a2d"):
        third = family.endswith("3")
        config = DECODER | REMOTE | {"tie_word_embeddings": True} | ({"head_dim": 16} if third else {})
        config |= {"architectures": [f"A2DQwen{family[-1]}LMHeadModel"], "model_type": family.replace("_", "-")}
        tensors = random_tensors(decoder_shapes(config, biases=not third, qk_norm=third))
        write(folder, config, tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"]})
        save_qwen_tokenizer(folder)
    elif family == "bert_chat":
        windows = {"local_attention": 8, "global_attn_every_n_layers": 2, "vocab_size": ROWS}
        save_masked_lm(folder, "modernbert", **windows)
        template = "[Question]\n{{ messages[0].content }}\n[/Question]\n\n[Answer]\n{{ '' }}{# [/Answer] #}"
        (folder / "chat_template.jinja").write_text(template)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            (folder / name).write_text((folder / name).read_text().replace("<pad>", "[PAD]"))
    else:
        save_mdlm(folder)
    return folder


# Centred on a random network's entropy, so that the blend weight varies.
TRANSPARENCY = {
    "transparency_alg": "mixinputs_with_topk",
    "transparency_scale": 0.8,
    "transparency_centre": -5.4,
    "transparency_steepness": 2,
    "mixinputs_k": 1,
    "mixture_temp": 1.0,
    "transparency_scheduling": "none",
}


def save_adapter(folder, base, **transparency):
    """A DoRA adapter for the tiny Dream, as peft saves one. Returns its tensors."""
    folder.mkdir(exist_ok=True)
    shapes = {}
    for layer in range(LAYERS):
        for name, rows in {"q": WIDTH, "k": 16, "v": 16, "o": WIDTH}.items():
            at = f"base_model.model.model.layers.{layer}.self_attn.{name}_proj"
            shapes |= {f"{at}.lora_A.weight": (4, WIDTH), f"{at}.lora_B.weight": (rows, 4)}
            shapes[f"{at}.lora_magnitude_vector"] = (rows,)
    tensors = {name: tensor + ("magnitude" in name) for name, tensor in random_tensors(shapes, seed=1).items()}
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 4, "use_dora": True}
    config |= {"base_model_name_or_path": str(base), "target_modules": [f"{name}_proj" for name in "qkvo"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    (folder / "transparency_config.json").write_text(json.dumps(TRANSPARENCY | transparency))
    return tensors
