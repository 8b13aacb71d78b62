"""The options of a run. Each field is a flag, a Python keyword and a row of docs/commands.md."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, GetCoreSchemaHandler, ValidationError, create_model

from care_eval.errors import UserError, unknown_name
from care_eval.planning.config_file import own_tasks_in
from care_eval.study.bounds import UNMASK_TEMPS
from care_eval.study.config import FIRST_SEED, Config, Grid, Resources, Study, Tuning
from care_eval.study.declarations.axis import AXES
from care_eval.study.fields import Count, Section, describe_mistake
from care_eval.study.strategies import BASELINE, HEADLINE

T = TypeVar("T")
Many: TypeAlias = T | Sequence[T]
SomeOptions = TypeVar("SomeOptions", bound="WorkflowOptions")

DEFAULT_OUTPUTS = Path("outputs")
#: Those of `WorkflowOptions` that a merge takes.
MERGE_OPTIONS = ("outputs", "cores", "profile", "archive")
_MAX_SEEDS = 1000
_File = Annotated[Path, AfterValidator(Path.expanduser)]


@dataclass(frozen=True)
class Option:
    """Marks a field as an option. One that is a `key` of the config has that key's type, bounds and meaning."""

    #: What the help calls the value. `N...` takes a list, `[N]` may be left out, and a switch has none.
    metavar: str = ""
    section: type[Section] | None = None
    key: str = ""
    #: Turns what was given into what the key takes.
    convert: Callable[[Any], Any] | None = None

    def __get_pydantic_core_schema__(self, annotation: Any, handler: GetCoreSchemaHandler) -> Any:
        if self.section is None:
            return handler(annotation)
        return handler.generate_schema(self.section.model_fields[self.key].rebuild_annotation())

    def read(self, given: Any) -> Any:
        if self.convert is not None:
            return self.convert(given)
        if self.metavar.endswith("..."):
            return listed(given)
        return str(given) if isinstance(given, Path) else given


def listed(given: Any) -> list[Any]:
    """From Python, a list may be given as any iterable or as its one value, and a file as a Path."""
    many = isinstance(given, Iterable) and not isinstance(given, str)
    return [str(each) if isinstance(each, Path) else each for each in (given if many else [given])]


def _strategy_names(given: Any) -> list[str]:
    names = listed(given)
    if not all(isinstance(name, str) for name in names):
        raise UserError(
            'A strategy is a name or a class. Give the class uncalled, and settings in its name: "Mine:a=1".'
        )
    return names


def _seeds(given: Any) -> list[int]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        seeds = list(islice(given, _MAX_SEEDS + 1))
        if not 1 <= len(seeds) <= _MAX_SEEDS:
            raise UserError(f"--seeds takes a list of 1 to {_MAX_SEEDS} seeds.")
        return seeds
    if not (isinstance(given, Integral) and 1 <= int(given) <= _MAX_SEEDS):
        raise UserError(
            f"--seeds is a count from 1 to {_MAX_SEEDS}, but it is {given}. For that one seed, add a comma."
        )
    return list(range(FIRST_SEED, FIRST_SEED + int(given)))


class WorkflowOptions(Section):
    """What every command that starts the workflow takes. A `#:` comment is an option's help, in place of its key's."""

    #: A submission's model_config.json, in place of a grid.
    config: Annotated[_File | None, Option("FILE")] = None
    plugin: Annotated[Any, Option("FILE...", Config, "plugins")] = ()
    match: Annotated[Any, Option("HOW", Study, "match")] = None
    evaluator: Annotated[Any, Option("ID", Study, "evaluator")] = None
    featurizer: Annotated[Any, Option("ID", Study, "featurizer")] = None
    #: The run's folder.
    outputs: Annotated[_File, Option("DIR")] = DEFAULT_OUTPUTS
    #: Cores to use (default: all).
    cores: Annotated[Count | None, Option("N")] = None
    #: Snakemake profiles, such as slurm.
    profile: Annotated[tuple[str, ...], Option("NAME...")] = ()
    allow_code_execution: Annotated[Any, Option("", Config, "allow_code_execution")] = False
    #: Also write archive.zip.
    archive: Annotated[bool, Option()] = False

    @classmethod
    def of(cls, keywords: Mapping[str, Any], known_plugins: Iterable[str] = ()) -> Self:
        """A keyword that is None counts as not given. The tasks of `known_plugins` can be named too."""
        given = {}
        for name, value in keywords.items():
            if name not in cls.model_fields:
                raise unknown_name("keyword", name, cls.model_fields)
            if value is not None:
                given[name] = cls.option(name).read(value)
        try:
            return cls.model_validate(given, context=own_tasks_in([*given.get("plugin", ()), *known_plugins]))
        except ValidationError as error:
            raise UserError(describe_mistake(error, where=f"--{error.errors()[0]['loc'][0]}")) from None

    @classmethod
    def option(cls, name: str) -> Option:
        return next(each for each in cls.model_fields[name].metadata if isinstance(each, Option))

    @classmethod
    def annotation(cls, name: str) -> Any:
        option = cls.option(name)
        return (option.section.model_fields[option.key] if option.section else cls.model_fields[name]).annotation

    @classmethod
    def meaning(cls, name: str) -> str:
        """Its help, with the default."""
        option, text, default = cls.option(name), meanings(cls).get(name), cls.model_fields[name].default
        if text is None and option.section is not None:
            text = meanings(option.section)[option.key]
            default = default or option.section.model_fields[option.key].default
        shown = " ".join(map(str, listed(default))) if default and isinstance(default, str | int | tuple | Path) else ""
        return f"{str(text).removesuffix('.')} (default `{shown}`)." if shown else str(text)

    def keys_of(self, section: type[Section], with_defaults: bool = False) -> dict[str, Any]:
        """Those that were given, as that part of a config spells them."""
        keys = {}
        for name, value in self:
            option = self.option(name)
            if option.section is section and value is not None and (with_defaults or name in self.model_fields_set):
                keys[option.key] = value
        return keys


class RescoreOptions(WorkflowOptions):
    #: Files with metrics or a task's scorer.
    plugin: Annotated[Any, Option("FILE.py...", Config, "plugins")] = ()
    #: The model for perplexity (default: the run's).
    evaluator: Annotated[Any, Option("ID", Study, "evaluator")] = None
    #: The model for MAUVE's features (default: the run's).
    featurizer: Annotated[Any, Option("ID", Study, "featurizer")] = None


def _with_axes(options: type[SomeOptions]) -> type[SomeOptions]:
    """Each axis is an option, whether the class names it or not."""
    further: dict[str, Any] = {
        axis.name: (Annotated[Any, Option("VALUE...", Grid, axis.name)], None)
        for axis in AXES
        if axis.name not in options.model_fields
    }
    return create_model(options.__name__, __base__=options, __doc__=options.__doc__, **further)


@_with_axes
class RunOptions(WorkflowOptions):
    """The defaults that make a grid are the paper's protocol. A recipe or a submission's config replaces them."""

    #: Add to the study in --outputs.
    add: Annotated[bool, Option()] = False
    model: Annotated[Any, Option("M...", Grid, "models")] = None
    #: A published setup. Flags override it.
    recipe: Annotated[Any, Option("NAME", Grid, "recipe")] = None
    strategy: Annotated[Any, Option("S...", Grid, "strategies", _strategy_names)] = (BASELINE, HEADLINE)
    steps: Annotated[Any, Option("N...", Grid, "steps")] = (64, 128, 256)
    nfe: Annotated[Any, Option("N...", Grid, "nfe")] = None
    flops: Annotated[Any, Option("N...", Grid, "flops")] = None
    #: Also time each strategy.
    timing: Annotated[Any, Option("", Study, "timing")] = None
    unmask_temp: Annotated[Any, Option("VALUE...", Grid, "unmask_temp")] = UNMASK_TEMPS
    token_temp: Annotated[Any, Option("VALUE...", Grid, "token_temp")] = None
    #: A count from 42 (default 3), or a list: `7 8 9`, or `7,`.
    seeds: Annotated[Any, Option("N...", Grid, "seeds", _seeds)] = None
    #: Run each method only at its best settings.
    tune: Annotated[bool | str, Option("[METRIC]")] = False
    #: Texts per trial (default: --samples).
    tune_samples: Annotated[Any, Option("N", Tuning, "samples")] = None
    tasks: Annotated[Any, Option("TASK...", Grid, "tasks")] = ("openwebtext_prefix",)
    data: Annotated[Any, Option("FILE", Grid, "data")] = None
    shots: Annotated[Any, Option("FILE", Grid, "shots")] = None
    template: Annotated[Any, Option("T...", Grid, "template")] = None
    languagetool: Annotated[Any, Option("URL", Study, "languagetool")] = None
    likelihood_draws: Annotated[Any, Option("N", Study, "likelihood_draws")] = None
    samples: Annotated[Any, Option("N", Grid, "samples")] = None
    prefix_tokens: Annotated[Any, Option("N", Grid, "prefix_tokens")] = None
    generate_tokens: Annotated[Any, Option("N", Grid, "generate_tokens")] = None
    products: Annotated[Any, Option("NAME...", Study, "products")] = None
    batch_size: Annotated[Any, Option("N", Config, "batch_size")] = None
    max_runtime_minutes: Annotated[Any, Option("N", Resources, "max_runtime_minutes")] = None
    allow_cpu: Annotated[Any, Option("", Resources, "allow_cpu")] = False
    #: Only say what would be computed.
    dry_run: Annotated[bool, Option()] = False


@cache
def meanings(model: type[BaseModel]) -> dict[str, str]:
    """The `#:` comment above each field, and what each axis of a grid declares."""
    found = {}
    for base in reversed([base for base in model.__mro__ if issubclass(base, Section)]):
        # By name, since the subclass that adds the axes has no source.
        module = inspect.getsource(inspect.getmodule(base) or base)
        body = re.split(r"\n\S", module.partition(f"\nclass {base.__name__}(")[2])[0]
        for comment, name in re.findall(r"((?:^    #: .*\n)+)    (\w+):", body, re.MULTILINE):
            found[name] = " ".join(comment.replace("#:", "").split())
    for axis in AXES if model is Grid else ():
        default = " (default: 1 for texts, 0 for answers)" if axis.default is None else ""
        found[axis.name] = f"{axis.label[0].upper()}{axis.label[1:]}{default}."
    return found


def leaves(annotation: Any) -> list[Any]:
    """What a type is made of, such as `int` in a tuple of them. A Literal gives its words."""
    return [leaf for part in get_args(annotation) for leaf in leaves(part)] or [annotation]
