"""Sums whose last digits must not depend on the machine's cores."""

import sys
from contextlib import AbstractContextManager
from functools import lru_cache

from threadpoolctl import ThreadpoolController


def one_thread() -> AbstractContextManager[object]:
    return _controller(len(sys.modules)).limit(limits=1)


@lru_cache(maxsize=1)
def _controller(modules: int) -> ThreadpoolController:
    """The search for libraries takes longer than most of the sums, and only an import can bring a new one."""
    return ThreadpoolController()
