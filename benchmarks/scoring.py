"""Our metrics against NLTK, plain mauve-text and a perplexity loop, on the same texts."""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations
from statistics import fmean
from typing import Any

import numpy as np
import torch
from mauve import compute_mauve
from mauve.utils import featurize_tokens_from_model
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.studies import paper_grid, prepared
from benchmarks.timing import Clock, Row, speed_up
from care_eval.metrics.diversity import self_bleu
from care_eval.metrics.mauve_score import KMEANS_SEEDS
from care_eval.metrics.measure import Measurer, Texts
from care_eval.metrics.scorers import Scorers
from care_eval.models.downloads import download_model
from care_eval.planning.registry import Registry
from care_eval.store.files import read_table

SCORER, SAMPLES, LENGTH, BUCKETS = "distilgpt2", 32, 32, 3


def bleu_row() -> Row:
    with prepared(paper_grid("markov", length=128, samples=100)) as study:
        texts = [prompt.reference for prompt in study.prompts.prompts]
    plain, ours, smoothing = Clock(), Clock(), SmoothingFunction().method1
    with plain.running():
        pairs = permutations([text.split() for text in texts], 2)
        expected = fmean(sentence_bleu([reference], words, smoothing_function=smoothing) for words, reference in pairs)
    with ours.running():
        found = self_bleu(texts)
    if found is None or not math.isclose(found, expected, rel_tol=1e-12):
        raise SystemExit(f"Self-BLEU is {found}, and NLTK's {expected}.")
    return speed_up("Self-BLEU, 100 texts of 128 words", plain, ours)


@torch.inference_mode()
def plain_scores(
    network: Any, tokenizer: Any, prefixes: Sequence[str], texts: Sequence[str], references: Sequence[str]
) -> tuple[float, float]:
    """Perplexity, and MAUVE over our k-means seeds. Each side is featurised once, as mauve-text does it."""
    nll = tokens = 0.0
    for prefix, text in zip(prefixes, texts, strict=True):
        ids, context = tokenizer.encode(prefix + text, return_tensors="pt"), len(tokenizer.encode(prefix))
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < context, -100)
        nll += float(network(input_ids=ids, labels=labels).loss) * (ids.shape[1] - context)
        tokens += ids.shape[1] - context
    human, generated = (
        featurize_tokens_from_model(network.base_model, [tokenizer.encode(t, return_tensors="pt") for t in side], 1)
        for side in (references, texts)
    )
    features = {"p_features": human.numpy(), "q_features": generated.numpy(), "num_buckets": BUCKETS}
    return math.exp(nll / tokens), fmean(compute_mauve(**features, seed=seed).mauve for seed in KMEANS_SEEDS)


def study_row() -> Row:
    """The texts are `markov`'s, scored as a network's would be. Ours includes its loading and its further metrics."""
    with prepared(paper_grid("markov", LENGTH, SAMPLES) | {"unmask_temp": [0.25]}) as study:
        study.generate()
        cells = [read_table(study.store.samples(cell))[0].to_pydict() for cell in study.plan.cells]
        prompts, model = study.prompts.prompts, Registry().resolve(SCORER)
        prefixes, references = [p.prefix for p in prompts], [p.reference for p in prompts]
        folder = download_model(model, study.store)
        network, tokenizer = AutoModelForCausalLM.from_pretrained(folder).eval(), AutoTokenizer.from_pretrained(folder)
        plain_scores(network, tokenizer, prefixes, references, references)

        plain, ours, scorers = Clock(), Clock(), Scorers(model, model, study.store)
        with ours.running():
            human = Texts.read(prefixes, references, [p.reference_ids for p in prompts], scorers, scorers)
            measurer = Measurer(human, scorers.features([p.reference for p in study.prompts.others]).last, BUCKETS)
        for cell in cells:
            with plain.running():
                expected = plain_scores(network, tokenizer, prefixes, cell["text"], references)
            with ours.running():
                found = measurer.measure(Texts.read(prefixes, cell["text"], cell["token_ids"], scorers, scorers))[0]
            if not np.isclose(found["ppl"], expected[0], rtol=1e-4):
                raise SystemExit(f"The perplexity is {found['ppl']}, and the plain loop's {expected[0]}.")
    return speed_up(f"Scoring {len(cells)} cells of {SAMPLES} texts, {SCORER}", plain, ours)


def rows() -> Iterator[Row]:
    yield bleu_row()
    yield study_row()
