"""Reading config.yaml for the commands that describe a clone's studies and models."""

from pathlib import Path

from care_eval.errors import UserError
from care_eval.records import read_document
from care_eval.study.config import Config, parse_config

DEFAULT_CONFIG = Path("config.yaml")


def read_yaml(path: Path) -> dict[str, object]:
    if path == DEFAULT_CONFIG and not path.exists():
        raise UserError(f"There is no {path} here. Run this in a clone, or give --configfile.")
    content = read_document(path)
    return content if isinstance(content, dict) else {}


def read_config_file(path: Path) -> Config:
    return parse_config(read_yaml(path), str(path))
