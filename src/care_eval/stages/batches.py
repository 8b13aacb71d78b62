"""Taking batches of prompts through a shard's cells, within the memory that there is."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from care_eval.decoding.cache import PassCache
from care_eval.decoding.canvas import Canvas
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.step import DecodeSettings
from care_eval.errors import UserError, is_out_of_memory
from care_eval.events import JobProgress, log
from care_eval.models.devices import release_memory
from care_eval.models.generators import Generator
from care_eval.stages.failures import Failures
from care_eval.store.samples import CellWriter
from care_eval.strategies.building import procedure_of
from care_eval.study.cells import Cell
from care_eval.tasks.prompts import Prompt

# A batch may be padded by this share of its rows, or by so many rows as one more pass would cost a GPU anyway.
_MOST_PADDING, _FREE_ROWS = 0.05, 256
_COUNTED = ("nfe", "remasks", "steps_used", "tokens_processed", "edits", "recommits", "restores")
_ROWS = ("query_rows", "key_rows", "head_rows")


def longest_first(prompts: Iterable[Prompt]) -> list[Prompt]:
    """A pass pads its rows to the longest, and a batch that is too large for the memory should show at once."""
    return sorted(prompts, key=lambda prompt: -len(prompt.prefix_ids))


def of_similar_length(prompts: Sequence[Prompt], generate_tokens: int) -> Sequence[Prompt]:
    """As many of these, which are `longest_first`, as make a batch with little padding."""
    needed, width = 0, len(prompts[0].prefix_ids) + generate_tokens
    for count, prompt in enumerate(prompts, start=1):
        needed += len(prompt.prefix_ids) + generate_tokens
        if count * width - needed > max(_FREE_ROWS, _MOST_PADDING * needed):
            return prompts[: count - 1]
    return prompts


class ShardRun:
    def __init__(
        self,
        generator: Generator,
        writers: Sequence[CellWriter],
        traced: Collection[int],
        failures: Failures,
        progress: JobProgress,
    ) -> None:
        """`traced` has the ids of prompts. A cell that fails is noted in `failures`, and the others go on."""
        self._generator, self._writers, self._traced, self._failures = generator, writers, traced, failures
        self._progress, self._steps_done, self._counts = progress, 0, Counter[str]()
        self._procedures: dict[str, Procedure] = {}
        for cell in (writer.cell for writer in writers):
            with failures.of(cell):
                self._procedures[cell.key] = procedure_of(cell.strategy)

    def fill(self, prompts: Sequence[Prompt], batch_size: int | None, cache_mb: int | None) -> Counter[str]:
        """A batch of prompts goes through all cells before the next, since only then can they share passes."""
        waiting = longest_first(each for each in prompts if any(w.lacks(each.prompt_id) for w in self._writers))
        cells = [writer.cell for writer in self._writers]
        runs = [(self._procedures[cell.key], cell.steps) for cell in cells if cell.key in self._procedures]
        cache_bytes = None if cache_mb is None else cache_mb * 2**20
        fitting = self._generator.memory.fitting_of(runs, cells[0].prompts.generate_tokens, cache_bytes)
        size, cache_bytes = full = batch_size or fitting.batch_size, fitting.cache_bytes
        while waiting:
            batch = self._batch_of(waiting[:size])
            too_large = self._first_too_large(batch, PassCache(cache_bytes))
            if too_large is None:
                waiting = waiting[len(batch) :]
                continue
            release_memory()
            tried = len(batch)
            if tried == 1 and cache_bytes == 0:
                with self._failures.of(too_large):
                    raise UserError("One prompt alone runs out of memory. Use a larger device, or shorter lengths.")
                size, cache_bytes = full
                continue
            # Saved batches stay saved, and noise is addressed, so a smaller batch loses and changes nothing.
            size, cache_bytes = (tried // 2, cache_bytes // 2) if tried > 1 else (1, 0)
            log.info("Out of memory: going on with batches of %d.", size)
        return self._counts

    def _batch_of(self, fitting: Sequence[Prompt]) -> Sequence[Prompt]:
        """Where keys are kept, few passes feed the prompt, and a full batch gains more than its padding costs."""
        prompts = self._writers[0].cell.prompts
        model_keeps_keys = self._generator.denoiser.block_size or prompts.model.family == "autoregressive"
        if model_keeps_keys or all(each.cache for each in self._procedures.values()):
            return fitting
        return of_similar_length(fitting, prompts.generate_tokens)

    def _first_too_large(self, prompts: Sequence[Prompt], cache: PassCache) -> Cell | None:
        """Decodes the prompts in each cell, up to the one that runs out of memory."""
        for writer in self._writers:
            batch = [prompt for prompt in prompts if writer.lacks(prompt.prompt_id)]
            if not batch or writer.cell in self._failures:
                # A failed cell leaves no work, so it must not put off the estimated end.
                self._steps_done += writer.cell.steps * len(batch)
                continue
            with self._failures.of(writer.cell):
                try:
                    self._decode(writer, batch, cache)
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    return writer.cell
        return None

    def _decode(self, writer: CellWriter, batch: Sequence[Prompt], cache: PassCache) -> None:
        cell, done = writer.cell, self._steps_done

        def after_step(canvas: Canvas) -> None:
            nonlocal done
            done += len(batch)
            self._progress.update(done)

        decoded = generate(
            self._generator.denoiser,
            [prompt.prefix_ids for prompt in batch],
            self._procedures[writer.cell.key],
            DecodeSettings(cell.prompts.generate_tokens, cell.steps, **cell.axes),
            Noise(writer.cell.prompts.seed, [prompt.prompt_id for prompt in batch]),
            cache=cache,
            after_step=after_step,
            traced=[row for row, prompt in enumerate(batch) if prompt.prompt_id in self._traced],
        )
        rows, rates = [], self._generator.denoiser.rates
        costs: dict[str, list[Any]] = {name: getattr(decoded, name).tolist() for name in _COUNTED}
        costs |= {name: getattr(decoded.work, name).tolist() for name in _ROWS}
        costs |= {"blocks": decoded.blocks.tolist()} if self._generator.denoiser.block_size else {}
        costs |= {"flops": list(map(float, decoded.work.flops(rates)))} if rates else {}
        if cell.strategy.plugin:
            costs["plugin_flops"] = decoded.work.plugin_flops.double().tolist()
            costs["plugin_share"] = decoded.work.plugin_shares(self._generator.denoiser)
        for row, (prompt, ids) in enumerate(zip(batch, decoded.tokens.tolist(), strict=True)):
            text, text_tokens = self._generator.detokenizer.continuation(prompt.prefix_ids, ids)
            texts = {"prefix": prompt.prefix, "text": text, "token_ids": ids, "text_tokens": text_tokens}
            whole = self._generator.detokenizer.whole(prompt.prefix_ids, ids) if text_tokens < len(ids) else text
            texts["canvas_text"] = None if whole == text else whole
            counted = {name: values[row] for name, values in costs.items()}
            counted["tokens_per_forward"] = text_tokens / counted["nfe"]
            history = decoded.histories.get(row)
            traces = {} if history is None else {"trace": history.trace, "events": history.events}
            rows.append({"prompt_id": prompt.prompt_id, **texts, **counted, **traces})
        writer.save(rows, self._generator.runtime)
        self._counts.update(nfe=int(decoded.nfe.sum()), passes_run=decoded.passes_run)
        self._steps_done += cell.steps * len(batch)
        # An adaptive strategy may have ended long before its last step.
        self._progress.update(self._steps_done)
