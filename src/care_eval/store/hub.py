"""Snapshots of hub repositories, and the commit that each had when this store first downloaded it."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from care_eval.errors import SetupError, UserError
from care_eval.store.files import json_if_whole, write_json
from care_eval.store.locks import locked
from care_eval.study.keys import digest
from care_eval.study.layout import FOLLOWS_CONVENTIONS, StorePaths

# huggingface_hub is imported within functions, because runs that download nothing should not pay for it.

_SECONDS_TO_ANSWER = 20


def snapshot(
    source: str, revision: str | None, patterns: Sequence[str], *, kind: str = "model", offline: bool = False
) -> Path:
    """The folder of the files that match `patterns`; its name is the commit."""
    from huggingface_hub import snapshot_download

    with _explained(source, revision, kind, offline):
        folder = snapshot_download(
            source,
            repo_type=kind,
            revision=revision,
            allow_patterns=list(patterns),
            # A model's subfolders hold exports for other runtimes.
            ignore_patterns=["*/*"] if kind == "model" else None,
            local_files_only=offline,
        )
    return Path(folder)


def require_access(source: str, revision: str | None, kind: str = "model") -> None:
    """Raises unless the hub would let this user download the repository. Downloads nothing."""
    from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_url

    with _explained(source, revision, kind, offline=False):
        if kind == "model":
            # A gated repository shows its description to all, but not its files.
            get_hf_file_metadata(hf_hub_url(source, "config.json", revision=revision), timeout=_SECONDS_TO_ANSWER)
        else:
            HfApi().dataset_info(source, revision=revision, timeout=_SECONDS_TO_ANSWER)


def cache_space() -> tuple[Path, float]:
    """The folder that downloads go to, and its free gigabytes."""
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE)
    return folder, shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free / 1e9


@contextmanager
def waiting_for_hub() -> Iterator[None]:
    """A busy hub is waited for in all that huggingface_hub sends meanwhile, also for transformers and datasets."""
    from huggingface_hub import get_session

    from care_eval.store.busy_hub import send_patiently

    client: Any = get_session()
    send = client.send
    client.send = partial(send_patiently, send)
    try:
        yield
    finally:
        client.send = send


@contextmanager
def _explained(source: str, revision: str | None, kind: str, offline: bool) -> Iterator[None]:
    from huggingface_hub import errors, get_token

    from care_eval.store.busy_hub import HubBusy

    try:
        with waiting_for_hub():
            yield
        return
    except errors.GatedRepoError:
        token = "Your token does not open it" if get_token() else "No token is set"
        fix = f"It is gated. {token}: ask for access at huggingface.co/{source}, then run `hf auth login`."
    except errors.RevisionNotFoundError:
        fix = f"It has no revision {revision}. Correct it in config.yaml."
    except errors.RepositoryNotFoundError:
        fix = "There is no such folder or hub repository. Check the name, or run `hf auth login` if it is private."
    except (errors.LocalEntryNotFoundError, errors.HTTPError, errors.OfflineModeIsEnabled) as error:
        if isinstance(busy := error.__cause__ or error, HubBusy):
            raise SetupError(f"Cannot get the {kind} {source}. {busy}") from None
        if offline:
            fix = "It is not in this machine's Hugging Face cache. Set HF_HOME to a folder that all nodes share."
        else:
            cause = " ".join(str(error.__cause__ or error).strip().splitlines()[:1])
            local = "give local data with --data" if kind == "dataset" else "give a local folder"
            fix = f"The hub did not serve it ({cause}). Check the name and the network, or {local}."
    raise UserError(f"Cannot get the {kind} {source}. {fix}")


class Pin:
    """A source's revision as declared, which may be a branch or nothing, and the commit that it stands for."""

    def __init__(self, store: StorePaths, source: str, declared: str | None) -> None:
        self.source, self.declared = source, declared
        self.path = store.revision(source, declared)
        self._lock = store.lock(f"revision-{digest(source, declared)}")

    @property
    def revision(self) -> str | None:
        # A lost record is made anew; stored cells carry their commit too, so none is mixed with another.
        return json_if_whole(self.path).get("commit") or self.declared

    def download(self, fetch: Callable[[str | None], Path]) -> Path:
        """Call `fetch(revision)`, which gives a snapshot folder named by its commit, and record the commit."""
        with locked(self._lock, self.source):
            folder = fetch(self.revision)
            if "commit" not in json_if_whole(self.path):
                record = {"source": self.source, "declared": self.declared, "commit": folder.name}
                write_json(self.path, record | {FOLLOWS_CONVENTIONS: True})
            return folder


def require_same_revisions(path: Path, stored: Mapping[str, str], current: Mapping[str, str]) -> None:
    """Refuse to mix results from two versions of a model or corpus."""
    for source, revision in current.items():
        if stored.get(source) != revision:
            raise UserError(
                f"{path} was made with revision {stored.get(source)} of the {source}, but this run has "
                f"{revision}. Pin one revision in config.yaml, or use another store."
            )
