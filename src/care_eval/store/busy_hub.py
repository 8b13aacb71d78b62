"""Waiting while the hub is busy. huggingface_hub does so for only some of its requests, and there without a bound."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any

from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.utils import parse_ratelimit_headers

from care_eval.events import announce

_BUSY = (429, 503)
# For one request. The hub counts requests in windows of five minutes.
_MOST_SECONDS = 360
_LONGEST_GUESS = 60


class HubBusy(OfflineModeIsEnabled):
    """As if offline, so that the libraries use what they have cached and do not try again themselves."""


def send_patiently(send: Callable[..., Any], request: Any, **options: Any) -> Any:
    waited = 0.0
    for attempt in count():
        response = send(request, **options)
        if response.status_code not in _BUSY:
            return response
        response.close()
        # The pauses grow even if the hub keeps asking for short ones.
        pause = max(_asked_seconds(response.headers), min(2**attempt, _LONGEST_GUESS))
        if waited + pause > _MOST_SECONDS:
            raise HubBusy(
                f"The hub is busy (HTTP {response.status_code}), and would keep this waiting for over "
                f"{_MOST_SECONDS // 60} minutes. Run again later; `hf auth login` raises its rate limits."
            )
        announce(f"the hub is busy (HTTP {response.status_code}); trying again in {pause:.0f} s")
        time.sleep(pause)
        waited += pause


def _asked_seconds(headers: Mapping[str, str]) -> float:
    """Retry-After holds seconds or a date. The hub's own rate limits come in another header."""
    after = headers.get("Retry-After", "").strip()
    if after.isdecimal():
        return int(after)
    with suppress(ValueError):
        return parsedate_to_datetime(after).timestamp() - time.time()
    limit = parse_ratelimit_headers(headers)
    return limit.reset_in_seconds if limit and not limit.remaining else 0
