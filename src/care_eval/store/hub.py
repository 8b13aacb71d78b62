"""Snapshots of hub repositories, with errors that say what to do."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from care_eval.errors import SetupError, UserError

# huggingface_hub is imported within functions, because runs that download nothing should not pay for it.

_SECONDS_TO_ANSWER = 20


def snapshot(
    source: str, revision: str | None, patterns: Sequence[str], *, kind: str = "model", offline: bool = False
) -> Path:
    """The folder of the files that match `patterns`; its name is the commit."""
    from huggingface_hub import snapshot_download

    with _explained(source, revision, kind, offline):
        return Path(
            snapshot_download(
                source,
                repo_type=kind,
                revision=revision,
                allow_patterns=list(patterns),
                # A model's subfolders hold exports for other runtimes.
                ignore_patterns=["*/*"] if kind == "model" else None,
                local_files_only=offline,
            )
        )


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
