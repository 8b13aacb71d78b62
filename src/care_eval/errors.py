"""The error that users can mend."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in what the user gave. The message names the cause and the fix."""


class SetupError(UserError):
    """A model cannot be loaded. That is no cell's fault, so the job ends and does not try again for each."""


@contextmanager
def setting_up() -> Iterator[None]:
    try:
        yield
    except (SetupError, OSError):
        raise
    except Exception as error:
        raise SetupError(describe_error(error)) from error


def describe_error(error: Exception) -> str:
    if isinstance(error, OSError):
        return describe_os_error(error)
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest of `known`, after a space; empty if none is near."""
    by_lower_case = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def unknown_name(kind: str, name: str, known: Iterable[str], advice: str = "") -> UserError:
    """The error for a name that is not one of `known`, with the nearest match."""
    choices = list(known)
    advice = advice or f"Choose from: {', '.join(choices)}."
    return UserError(f"Unknown {kind} {name!r}.{did_you_mean(name, choices)} {advice}")


def describe_os_error(error: OSError) -> str:
    where = f": {error.filename}" if error.filename else ""
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    fix = "Free some space and run again" if full else "Check the path and its permissions"
    return f"{error.strerror or error}{where}. {fix}; what is stored is kept."


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has a class of its own for it."""
    signs = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    return type(error).__name__.endswith("MemoryError") or any(sign in str(error) for sign in signs)
