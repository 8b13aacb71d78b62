from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
_DATA = ROOT.parent / "shared" / "data"


def has_real_data(name: str) -> bool:
    return (_DATA / name).exists()


def real_data(name: str) -> Path:
    """A file of real data that may not be redistributed, and so lies beside the clone."""
    if not has_real_data(name):
        pytest.skip(f"{name} is not part of the project and was not found beside it")
    return _DATA / name
