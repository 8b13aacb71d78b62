import pytest

from care_eval.study import declarations


@pytest.mark.parametrize("word", ["metric", "product", "strategy", "task"])
def test_a_file_is_found_by_its_name_after_its_protocols_own(tmp_path, monkeypatch, word):
    found = ["prefix.declarations", f"prefix.mine_{word}", "answers.declarations", f"added.deep.yours_{word}"]
    for module in [*found, "prefix.scorer"]:
        file = tmp_path / "care_eval/protocols" / f"{module.replace('.', '/')}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    monkeypatch.setattr(declarations, "_PACKAGE", tmp_path / "care_eval")
    assert list(declarations.declaring_modules(word)) == [f"care_eval.protocols.{module}" for module in found]
