"""Reading config.yaml for the workflow, and for the commands that describe a clone's studies and models."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from care_eval.errors import UserError
from care_eval.plugins.classes import plugin_classes
from care_eval.records.documents import read_document
from care_eval.study.config import Config, is_study_name
from care_eval.study.fields import describe_mistake

DEFAULT_CONFIG = Path("config.yaml")


def own_tasks_in(plugins: Iterable[object]) -> dict[str, Any]:
    """The context in which a task's name is checked. The files are read only if a name is unknown."""

    def names() -> list[str]:
        files = (Path(file).expanduser().resolve() for file in map(str, plugins) if file.endswith(".py"))
        return [found.name for file in files for found in plugin_classes(file, "QuestionTask")]

    return {"own_tasks": names}


def parse_config(raw: Mapping[str, Any], origin: str = "config.yaml") -> Config:
    plugins = raw["plugins"] if isinstance(raw.get("plugins"), list | tuple) else ()
    try:
        return Config.model_validate(dict(raw), context=own_tasks_in(plugins))
    except ValidationError as error:
        raise UserError(f"{origin}: {describe_mistake(error)}") from None


def read_yaml(path: Path) -> dict[str, object]:
    if path == DEFAULT_CONFIG and not path.exists():
        raise UserError(f"There is no {path} here. Run this in a clone, or give --configfile.")
    content = read_document(path)
    return content if isinstance(content, dict) else {}


def read_config_file(path: Path) -> Config:
    return parse_config(read_yaml(path), str(path))


def merged_configs(given: Sequence[Path], replace: bool, settings: Mapping[str, Any]) -> dict[str, Any]:
    """What Snakemake would make of config.yaml, --configfile and --config, but read with our reader."""
    from snakemake.utils import update_config

    merged: dict[str, Any] = {}
    for file in given if given and (replace or not DEFAULT_CONFIG.exists()) else [DEFAULT_CONFIG, *given]:
        update_config(merged, read_yaml(Path(file)))
    update_config(merged, settings)
    if re.search("[{}<>]", str(merged.get("outputs"))):
        raise UserError("outputs cannot hold braces, < or >, which Snakemake takes for variables. Rename the folder.")
    # Snakemake keeps a copy of an output under .snakemake/backups/OUTPUT, which two steps up would leave that folder.
    if os.path.normpath(str(merged.get("outputs"))).startswith("../.."):
        merged["outputs"] = str(Path(merged["outputs"]).resolve())
    return merged


def parse_despite_mistakes(raw: Mapping[str, Any]) -> tuple[Config, dict[str, str]]:
    """The config without the studies that have a mistake, and those mistakes by study."""
    studies, faults = raw.get("studies"), {}
    for name, study in studies.items() if isinstance(studies, Mapping) else ():
        try:
            parse_config({"studies": {name: study}, "plugins": raw.get("plugins", ())})
        except UserError as error:
            faults[name] = str(error)
    # A bad name is the whole config's fault, since each study has rules under its name.
    if not faults or len(faults) == len(raw["studies"]) or not all(map(is_study_name, faults)):
        return parse_config(raw), {}
    default = {"default_study": None} if raw.get("default_study") in list(faults) else {}
    sound = {name: study for name, study in raw["studies"].items() if name not in faults}
    return parse_config({**raw, **default, "studies": sound}), faults
