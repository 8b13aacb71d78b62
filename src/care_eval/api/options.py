"""The keywords of `run`, which are the flags of `care-eval run`. A list may be given as its one value."""

from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, get_args, get_origin, get_type_hints

from care_eval.errors import unknown_name

T = TypeVar("T")
Many: TypeAlias = T | Sequence[T]


class WorkflowOptions(TypedDict, total=False):
    config: str | Path | None
    evaluator: str | None
    featurizer: str | None
    outputs: str | Path | None
    cores: int | None
    profile: Many[str | Path] | None
    allow_code_execution: bool
    archive: bool
    plugin: Many[str | Path] | None
    match: Literal["exact", "numeric", "math"] | None


class RunOptions(WorkflowOptions, total=False):
    model: Many[str | Path] | None
    strategy: Many[str] | None
    steps: Many[int] | None
    nfe: Many[int] | None
    flops: Many[float] | None
    #: Whether to build the table `seconds`.
    timing: bool
    unmask_temp: Many[float] | None
    token_temp: Many[float] | None
    #: A count, from 42, or a list of the seeds themselves.
    seeds: int | list[int] | tuple[int, ...] | range | None
    #: True, or the metric to tune by.
    tune: bool | str | None
    tune_samples: int | None
    tasks: Many[str] | None
    data: str | Path | None
    shots: str | Path | None
    template: Many[str | Path] | None
    recipe: str | None
    languagetool: str | None
    likelihood_draws: int | None
    samples: int | None
    prefix_tokens: int | None
    generate_tokens: int | None
    products: Many[str] | None
    batch_size: int | None
    allow_cpu: bool


def listed(given: Any) -> list[Any]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    return [str(each) if isinstance(each, Path) else each for each in (given if many else [given])]


def as_flags(given: Mapping[str, Any], kind: type, further: Iterable[str] = ()) -> Namespace:
    """As the command line's parser would give them. `further` names keywords that are passed on as they are."""
    hints = get_type_hints(kind)
    flags: dict[str, Any] = dict.fromkeys(further) | {name: False if hints[name] is bool else None for name in hints}
    for name, value in given.items():
        if name not in flags:
            raise unknown_name("keyword", name, flags)
        if value is None:
            continue
        if name in ("config", "outputs"):
            flags[name] = Path(value).expanduser()
        elif any(get_origin(each) is Sequence for each in get_args(hints.get(name))):
            flags[name] = listed(value)
        else:
            flags[name] = str(value) if isinstance(value, Path) else value
    return Namespace(**flags)
