"""What a job has used, in the columns of a Snakemake benchmark."""

import os
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

_BLOCKS_PER_MB = 2048


@contextmanager
def benchmarked(path: Path) -> Iterator[None]:
    """Memory and disk are in MB, and the load in percent of a core. Only sampling could give the peaks that are NA."""
    started, before = time.monotonic(), sum(os.times()[:4])
    yield
    seconds, processor = time.monotonic() - started, sum(os.times()[:4]) - before
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    columns = {
        "s": f"{seconds:.4f}",
        "h:m:s": str(timedelta(seconds=int(seconds))),
        "max_rss": f"{max(own.ru_maxrss, children.ru_maxrss) / (2**20 if sys.platform == 'darwin' else 2**10):.2f}",
        **dict.fromkeys(("max_vms", "max_uss", "max_pss"), "NA"),
        "io_in": f"{(own.ru_inblock + children.ru_inblock) / _BLOCKS_PER_MB:.2f}",
        "io_out": f"{(own.ru_oublock + children.ru_oublock) / _BLOCKS_PER_MB:.2f}",
        "mean_load": f"{100 * processor / seconds:.2f}",
        "cpu_time": f"{processor:.2f}",
    }
    path.write_text("".join("\t".join(line) + "\n" for line in (columns, columns.values())))
