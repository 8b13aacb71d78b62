"""submission.json, and within it model_config.json, in the layout of the protocol's authors. Unknown keys are errors.

`python -m care_eval.verify.submissions.document` prints the JSON Schema.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Final, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, ValidationError
from pydantic import model_validator as validator

from care_eval.errors import UserError, unknown_name
from care_eval.records import read_document
from care_eval.study.bounds import UNMASK_TEMPS
from care_eval.study.config import FIRST_SEED
from care_eval.study.fields import Count, Levels, Natural, Section, Temperature, as_list, describe_mistake
from care_eval.study.layout import stays_inside
from care_eval.study.limit import Unit, read_flops
from care_eval.study.strategies import BASELINE
from care_eval.study.tasks import TASKS


def _as_text(given: Any) -> Any:
    """A version is often written without quotes."""
    return str(given) if isinstance(given, int | float) and not isinstance(given, bool) else given


def _known_task(name: str) -> str:
    if ":" in name:
        raise UserError(f"A submission has only built-in tasks, and {name} is none. Share the run's archive.")
    if name not in TASKS:
        raise unknown_name("task", name, TASKS, "Choose one from `care-eval list`.")
    return name


Text = Annotated[str, Field(max_length=10_000), BeforeValidator(_as_text)]
Name = Annotated[str, Field(min_length=1, max_length=1000)]
Amount = Annotated[float, Field(ge=0, strict=True)]
Flops = Annotated[int, BeforeValidator(read_flops)]
T = TypeVar("T")
#: As `Levels`, but it may be empty.
Sweep = Annotated[tuple[T, ...], BeforeValidator(as_list), AfterValidator(lambda given: tuple(dict.fromkeys(given)))]


class _Tierless(Section):
    """A section of a config or of a submission, none of which may declare a tier."""

    @validator(mode="before")
    @classmethod
    def _refuse_a_tier(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and (keys := {"tier", "verified"} & given.keys()):
            raise UserError(f"A tier comes from the evidence, and cannot be declared. Remove the key {min(keys)!r}.")
        return given


class Metadata(_Tierless):
    care_version: Text | None = None
    submission_date: Text | None = None
    submitter: Text | None = None
    paper_title: Text | None = None
    paper_url: Text | None = None
    code_url: Text | None = None


class ModelSection(_Tierless):
    name: Text | None = None
    family: Text | None = None
    architecture: Text | None = None
    backbone: Text | None = None
    checkpoint_id: Name = Field(description="A hub id, a folder, or a name from `care-eval list` or a plug-in.")
    parameter_count_B: Amount | None = None
    license: Text | None = None


class StrategySection(_Tierless):
    name: Name = Field(description="A strategy from `care-eval list` or a plug-in, with any settings.")
    type: Text | None = None
    description: Text | None = None
    extra_forward_pass_per_step: StrictBool | None = None
    remasking_fraction: Annotated[Amount, Field(le=1)] | None = None


class TaskSection(_Tierless):
    name: Annotated[str, AfterValidator(_known_task)]
    prefix_tokens: Natural | None = None
    generate_tokens: Count | None = None
    samples: Count | None = Field(None, description="care-eval's own key: samples per cell.")
    data: Name | None = Field(None, description="care-eval's own key: a local file in place of the corpus.")

    @validator(mode="before")
    @classmethod
    def _from_a_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class Evaluation(_Tierless):
    tasks: Levels[TaskSection]
    steps_sweep: Sweep[Count] = (64, 128, 256)
    nfe_sweep: Sweep[Count] = Field((), description="care-eval's own key: budgets of forward passes per sample.")
    flops_sweep: Sweep[Flops] = Field((), description="care-eval's own key: budgets of FLOPs per sample.")
    unmask_temp_sweep: Levels[Temperature] = tuple(map(float, UNMASK_TEMPS))
    seeds: Levels[Natural] = (FIRST_SEED, FIRST_SEED + 1, FIRST_SEED + 2)
    harness_commit: Text | None = None
    baselines: tuple[Name, ...] = Field((BASELINE,), description="care-eval's own key: strategies run beside it.")
    evaluator: Name | None = Field(None, description="care-eval's own key: the model that gives perplexity.")
    featurizer: Name | None = Field(None, description="care-eval's own key: the model that gives MAUVE's features.")

    @validator(mode="before")
    @classmethod
    def _as_meant(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        if isinstance(given.get("seeds"), int):
            raise UserError("seeds could be a count or one seed. Write a list, as in [42, 43, 44].")
        if given.get("nfe_sweep") or given.get("flops_sweep"):
            # As with the flags of a run, steps are run beside a budget only if they are given.
            return {"steps_sweep": (), **given}
        if given.get("steps_sweep") in ([], ()):
            raise UserError("steps_sweep is empty, and there is no budget. Add steps, nfe_sweep or flops_sweep.")
        return given

    @property
    def limits(self) -> dict[Unit, tuple[int, ...]]:
        return {"steps": self.steps_sweep, "nfe": self.nfe_sweep, "flops": self.flops_sweep}


class Hardware(_Tierless):
    gpu_type: Text | None = None
    num_gpus: Natural | None = None
    cuda_version: Text | None = None
    torch_version: Text | None = None


class Reproducibility(_Tierless):
    deterministic: StrictBool | None = None
    random_seed: Natural | None = None
    notes: Text | None = None


class Artifacts(_Tierless):
    raw_outputs_path: Name = "./outputs/"
    metrics_path: Name | None = None
    submission_bundle: Name = "./submission.json"


class ModelConfig(_Tierless):
    """What a submitter declares."""

    submission_metadata: Metadata = Metadata()
    model: ModelSection
    strategy: StrategySection
    evaluation: Evaluation
    hardware: Hardware = Hardware()
    reproducibility: Reproducibility = Reproducibility()
    artifacts: Artifacts = Artifacts()


def read_model_config(path: Path) -> ModelConfig:
    content = read_document(path)
    if not isinstance(content, Mapping):
        raise UserError(f"{path} must be an object with the sections model, strategy and evaluation. Mend it.")
    try:
        return ModelConfig.model_validate(content)
    except ValidationError as error:
        raise UserError(f"{path}: {describe_mistake(error)}") from None


#: In format 1 every error is over seeds or items, and a budget's cells are listed by their steps.
FORMAT_VERSION: Final = 2


def _inside(name: str) -> str:
    if not stays_inside(name) or "." in name.split("/") or ":" in name:
        raise UserError(f"{name!r} is no plain path inside the submission's folder. Do not use this submission.")
    return name


InnerPath = Annotated[str, Field(max_length=1000), AfterValidator(_inside)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Number = Annotated[float, Field(strict=True)]


class Conditions(_Tierless):
    """Results that differ in any of these must not be ranked together."""

    task: str
    corpus: str = Field(description="The task's own source, or a local file as NAME@FINGERPRINT.")
    prefix_tokens: int
    generate_tokens: int
    n: int = Field(description="Samples per cell.")
    token_temp: Number
    evaluator: str = Field(description="A registry name only for the registry's own weights; else NAME@REVISION.")
    featurizer: str
    mauve_buckets: int | None


class Estimate(_Tierless):
    """The mean of the seeds that have a value. Its error is the one in the study's tables, over each `unit`."""

    mean: Number | None
    se: Number | None
    ci_low: Number | None = Field(description="Of the 95% t interval.")
    ci_high: Number | None
    unit: Literal["document", "item", "seed"]
    by_seed: tuple[Number | None, ...]


class Budget(_Tierless):
    unit: Literal["nfe", "flops"]
    amount: int
    status: str = Field(description="matched, saturated or missed, by what the samples spent.")


class Result(_Tierless):
    conditions: Conditions
    model: str
    strategy: str
    budget: Budget | None = Field(None, description="Null for a run by steps.")
    steps: int | Number = Field(description="Within a budget, the mean over the seeds.")
    unmask_temp: Number
    seeds: tuple[int, ...]
    metrics: dict[str, Estimate] = Field(description="By column of the cells table; `nfe` is counted per sample.")
    samples: tuple[InnerPath, ...] = Field(description="Each seed's raw samples, among the evidence's files.")
    notes: tuple[str, ...]


class Badge(_Tierless):
    point: Annotated[int, Field(ge=1, le=7)]
    requirement: str
    earned: bool
    evidence: tuple[str, ...]


class Found(_Tierless):
    """As the jobs recorded it beside the samples, wherever they ran."""

    checkpoints: tuple[str, ...] = Field(description="SOURCE@REVISION, or the fingerprint of local files.")
    plugins: tuple[str, ...]
    devices: tuple[str, ...]
    dtypes: tuple[str, ...]
    cuda_versions: tuple[str, ...]
    parameters: tuple[int, ...]
    libraries: dict[str, tuple[str, ...]]


class Contradiction(_Tierless):
    key: str
    declared: str
    found: str

    def __str__(self) -> str:
        return f"{self.key} is declared as {self.declared}, but {self.found}"


class Evidence(_Tierless):
    folder: InnerPath = Field(description="Beside submission.json.")
    record: InnerPath
    stage_versions: dict[str, int]
    files: dict[InnerPath, Sha256] = Field(description="The SHA-256 of each file in the folder.")


class Submission(_Tierless):
    """A care-eval submission. It has no tier: that comes from checking its evidence."""

    kind: Literal["submission"]
    format_version: Literal[1, 2]
    declared: ModelConfig
    found: Found
    contradictions: tuple[Contradiction, ...]
    badges: Annotated[tuple[Badge, ...], Field(min_length=7, max_length=7)]
    results: Annotated[tuple[Result, ...], Field(min_length=1)]
    evidence: Evidence


def read_submission(path: Path) -> Submission:
    """The document alone, with nothing checked against its evidence."""
    if path.is_symlink() or not path.is_file():
        raise UserError(f"{path} is a symbolic link or no file. A submission may hold only plain files.")
    content = read_document(path)
    if not isinstance(content, Mapping) or content.get("kind") != "submission":
        raise UserError(f"{path} is no submission. Give the file that `care-eval bundle` wrote.")
    if isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, from a later care-eval. Upgrade.")
    try:
        return Submission.model_validate(content)
    except ValidationError as error:
        raise UserError(f"{path}: {describe_mistake(error)[:500]}") from None


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Submission.model_json_schema()}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1))
