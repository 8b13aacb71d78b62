"""submission.json. `python -m care_eval.verify.submissions.document` prints its JSON Schema."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError

from care_eval.errors import UserError
from care_eval.records import read_document
from care_eval.study.fields import describe_mistake
from care_eval.study.layout import stays_inside
from care_eval.verify.submissions.config import ModelConfig, Part

FORMAT_VERSION = 1


def _inside(name: str) -> str:
    if not stays_inside(name) or "." in name.split("/") or ":" in name:
        raise UserError(f"{name!r} is no plain path inside the submission's folder. Do not use this submission.")
    return name


InnerPath = Annotated[str, Field(max_length=1000), AfterValidator(_inside)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Number = Annotated[float, Field(strict=True)]


class Conditions(Part):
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


class Estimate(Part):
    """Over the seeds that have a value or, for a downstream score, over items."""

    mean: Number | None
    se: Number | None
    ci_low: Number | None = Field(description="Of the 95% t interval.")
    ci_high: Number | None
    unit: Literal["seed", "item"]
    by_seed: tuple[Number | None, ...]


class Result(Part):
    conditions: Conditions
    model: str
    strategy: str
    steps: int
    unmask_temp: Number
    seeds: tuple[int, ...]
    metrics: dict[str, Estimate] = Field(description="By column of the cells table; `nfe` is counted per sample.")
    samples: tuple[InnerPath, ...] = Field(description="Each seed's raw samples, among the evidence's files.")
    notes: tuple[str, ...]


class Badge(Part):
    point: Annotated[int, Field(ge=1, le=7)]
    requirement: str
    earned: bool
    evidence: tuple[str, ...]


class Found(Part):
    """As the jobs recorded it beside the samples, wherever they ran."""

    checkpoints: tuple[str, ...] = Field(description="SOURCE@REVISION, or the fingerprint of local files.")
    plugins: tuple[str, ...]
    devices: tuple[str, ...]
    dtypes: tuple[str, ...]
    cuda_versions: tuple[str, ...]
    parameters: tuple[int, ...]
    libraries: dict[str, tuple[str, ...]]


class Contradiction(Part):
    key: str
    declared: str
    found: str

    def __str__(self) -> str:
        return f"{self.key} is declared as {self.declared}, but {self.found}"


class Evidence(Part):
    folder: InnerPath = Field(description="Beside submission.json.")
    record: InnerPath
    stage_versions: dict[str, int]
    files: dict[InnerPath, Sha256] = Field(description="The SHA-256 of each file in the folder.")


class Submission(Part):
    """A care-eval submission. It has no tier: that comes from checking its evidence."""

    kind: Literal["submission"]
    format_version: Literal[1]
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
