"""The options of a run. Each field is a flag, a Python keyword and a row of docs/commands.md."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias, TypeVar, get_args

from pydantic import AfterValidator, GetCoreSchemaHandler, ValidationError, create_model
from pydantic.fields import FieldInfo

from care_eval.errors import UserError, unknown_name
from care_eval.planning.config_file import own_tasks_in
from care_eval.study.bounds import UNMASK_TEMPS
from care_eval.study.config import FIRST_SEED, Config, Grid, Resources, Study, Tuning
from care_eval.study.declarations.axis import AXES
from care_eval.study.fields import Count, Section, about, describe_mistake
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
    """What every command that starts the workflow takes."""

    config: Annotated[_File | None, Option("FILE")] = about(None, "A submission's model_config.json.")
    plugin: Annotated[Any, Option("FILE...", Config, "plugins")] = ()
    match: Annotated[Any, Option("HOW", Study, "match")] = None
    evaluator: Annotated[Any, Option("ID", Study, "evaluator")] = None
    featurizer: Annotated[Any, Option("ID", Study, "featurizer")] = None
    outputs: Annotated[_File, Option("DIR")] = about(DEFAULT_OUTPUTS, "The run's folder.")
    cores: Annotated[Count | None, Option("N")] = about(None, "Cores to use (default: all).")
    profile: Annotated[tuple[str, ...], Option("NAME...")] = about((), "Snakemake profiles, such as slurm.")
    allow_code_execution: Annotated[Any, Option("", Config, "allow_code_execution")] = False
    archive: Annotated[bool, Option()] = about(False, "Also write archive.zip.")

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
    def _key_of(cls, name: str) -> FieldInfo:
        """The config's key that an option stands for, or else its own field."""
        option = cls.option(name)
        return option.section.model_fields[option.key] if option.section else cls.model_fields[name]

    @classmethod
    def annotation(cls, name: str) -> Any:
        return cls._key_of(name).annotation

    @classmethod
    def meaning(cls, name: str) -> str:
        """Its help, with the default."""
        own, key = cls.model_fields[name], cls._key_of(name)
        text, default = own.description, own.default
        if text is None:
            text, default = str(key.description), default or key.default
        if not default or not isinstance(default, str | int | tuple | Path):
            return text
        return f"{text.removesuffix('.')} (default `{' '.join(map(str, listed(default)))}`)."

    def keys_of(self, section: type[Section], with_defaults: bool = False) -> dict[str, Any]:
        """Those that were given, as that part of a config spells them."""
        keys = {}
        for name, value in self:
            option = self.option(name)
            if option.section is section and value is not None and (with_defaults or name in self.model_fields_set):
                keys[option.key] = value
        return keys


class RescoreOptions(WorkflowOptions):
    plugin: Annotated[Any, Option("FILE.py...", Config, "plugins")] = about((), "Files with metrics or scorers.")
    evaluator: Annotated[Any, Option("ID", Study, "evaluator")] = about(None, "Another model for perplexity.")
    featurizer: Annotated[Any, Option("ID", Study, "featurizer")] = about(None, "Another model for MAUVE's features.")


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

    add: Annotated[bool, Option()] = about(False, "Add to the study in --outputs.")
    model: Annotated[Any, Option("M...", Grid, "models")] = None
    recipe: Annotated[Any, Option("NAME", Grid, "recipe")] = about(None, "A published setup. Flags override it.")
    strategy: Annotated[Any, Option("S...", Grid, "strategies", _strategy_names)] = (BASELINE, HEADLINE)
    steps: Annotated[Any, Option("N...", Grid, "steps")] = (64, 128, 256)
    nfe: Annotated[Any, Option("N...", Grid, "nfe")] = None
    flops: Annotated[Any, Option("N...", Grid, "flops")] = None
    timing: Annotated[Any, Option("", Study, "timing")] = about(None, "Also time each strategy.")
    unmask_temp: Annotated[Any, Option("VALUE...", Grid, "unmask_temp")] = UNMASK_TEMPS
    token_temp: Annotated[Any, Option("VALUE...", Grid, "token_temp")] = None
    seeds: Annotated[Any, Option("N...", Grid, "seeds", _seeds)] = about(
        None, "How many seeds, from 42 (default 3); or which: `7 8 9`, or `7,`."
    )
    tune: Annotated[bool | str, Option("[METRIC]")] = about(False, "Run each method only at its best settings.")
    tune_samples: Annotated[Any, Option("N", Tuning, "samples")] = about(None, "Texts per trial of --tune.")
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
    dry_run: Annotated[bool, Option()] = about(False, "Only say what would be computed.")


def leaves(annotation: Any) -> list[Any]:
    """What a type is made of, such as `int` in a tuple of them. A Literal gives its words."""
    return [leaf for part in get_args(annotation) for leaf in leaves(part)] or [annotation]
