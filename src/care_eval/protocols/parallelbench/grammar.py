"""Asking a LanguageTool server whether a text is free of errors."""

import json
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import urlencode
from urllib.request import urlopen

from care_eval.errors import UserError
from care_eval.study.shards import Scoring

_SECONDS_TO_ANSWER = 120


class Checked(NamedTuple):
    clean: bool
    version: str


def check_grammar(address: str, text: str) -> Checked:
    """By the default rules of en-US. A server that fails is an error, and never a wrong text."""
    url = address.rstrip("/").removesuffix("/check").removesuffix("/v2") + "/v2/check"
    try:
        with urlopen(url, urlencode({"language": "en-US", "text": text}).encode(), _SECONDS_TO_ANSWER) as reply:
            content = json.load(reply)
        return Checked(len(content["matches"]) == 0, str(content["software"]["version"]))
    except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{url} did not answer as a LanguageTool server does ({type(error).__name__}: {error}). "
            "Start one there, or leave the address out. Stored samples are kept."
        ) from None


def require_server(scoring: Scoring) -> None:
    if scoring.languagetool is not None:
        check_grammar(scoring.languagetool, "Ready.")
