import sys

import pytest

from care_eval.deferred import deferred_imports


def test_a_module_is_imported_at_the_first_call_and_only_within_the_block(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text("def double(number):\n    return 2 * number\n")
    monkeypatch.setattr("care_eval.__path__", [*sys.modules["care_eval"].__path__, str(tmp_path)])
    with deferred_imports():
        from care_eval.late import double
    assert "care_eval.late" not in sys.modules
    assert double(21) == 42
    del sys.modules["care_eval.late"]
    with pytest.raises(ModuleNotFoundError):
        from care_eval.absent import anything  # noqa: F401
