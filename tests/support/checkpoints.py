"""Tiny checkpoints with random weights, and a tokenizer trained on the embedded corpus."""

from functools import cache
from itertools import islice

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from care_eval.tasks.corpora import sotu_passages

SPECIALS = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "mask_token": "<mask>"}
VOCABULARY = 600
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


@cache
def sotu_texts(count=200):
    return list(islice(sotu_passages(250), count))


@cache
def trained(kind):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    if kind == "bytes":
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    else:
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    # ASCII alone, so that random weights write text that passes the filter.
    alphabet = [chr(code) for code in range(33, 127)]
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=list(SPECIALS.values()), initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([text.encode("ascii", "ignore").decode() for text in sotu_texts()], trainer)
    return tokenizer.to_str()


def tiny_tokenizer(template=None, kind="bytes", **specials):
    tokenizer = Tokenizer.from_str(trained(kind))
    if template:
        tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", 0), ("</s>", 2)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **(specials or SPECIALS))


def save_masked_lm(folder, model_type="roberta", seed=0, **changes):
    sizes = {"vocab_size": VOCABULARY, "max_position_embeddings": 130, "initializer_range": 0.2, **SMALL}
    ids = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "cls_token_id": 0, "sep_token_id": 2}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **(sizes | ids | changes))
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    tiny_tokenizer("<s> $A </s>").save_pretrained(folder)
    return folder


def save_gpt2(folder, seed=0, positions=256):
    torch.manual_seed(seed)
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": positions, "initializer_range": 0.2}
    config = transformers.GPT2Config(vocab_size=VOCABULARY, bos_token_id=2, eos_token_id=2, **sizes)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    tiny_tokenizer(bos_token="</s>", eos_token="</s>").save_pretrained(folder)
    return folder
