"""MBPP pass@1, in its full or its sanitized form: an answer's program, then the item's setup code and assertions."""

import builtins
import re
import sys
from collections.abc import Sequence

from care_eval.errors import UserError
from care_eval.protocols.answers.code.programs import outcome_marks, require_modules, tested_program
from care_eval.protocols.answers.code.snippets import Statement
from care_eval.protocols.answers.lists import listed_texts
from care_eval.protocols.answers.questions import Doc, filled_text
from care_eval.records import Record
from care_eval.study.declarations.task import Executor

_DEFINED = re.compile(r"^[ \t]*(?:async +)?def\s+(\w+)", re.MULTILINE)


def read(records: Sequence[Record]) -> list[Doc]:
    docs: list[Doc] = []
    for record in records:
        text = filled_text(record, "prompt" if "prompt" in record.fields and "text" not in record.fields else "text")
        if not (tests := _statements(record, "test_list")):
            raise UserError(f"{record.place}: test_list must be a list of assertions.")
        imports = _statements(record, "test_imports") if record.fields.get("test_imports") else []
        require_modules(record, "test_imports", "\n".join(imports))
        setup = [line for line in imports if line not in _implied_imports(tests)]
        setup += [record.text("test_setup_code")] if "test_setup_code" in record.fields else []
        each = {f"test_{number}": test for number, test in enumerate(tests)}
        docs.append({"text": text, "test_list": tests, "test_setup_code": "\n".join(setup), **each})
    return docs


def mark(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
    return outcome_marks(execute([program(doc, answer) for doc, answer in zip(docs, answers, strict=True)]), answers)


def program(doc: Doc, answer: str) -> str:
    """The setup code comes second, since it may use the answer's classes."""
    test = "\n".join([*_implied_imports(doc["test_list"]), doc["test_setup_code"], *doc["test_list"]])
    code = "\n```\n".join(map(_unquoted, answer.partition("[DONE]")[0].split("[BEGIN]")))
    called = Statement(test).reads
    names = [name for name in _DEFINED.findall(code) if name in called]
    # The tests may call the likes of set too, so such a name is the last choice.
    return tested_program("", code, min(names, key=lambda name: hasattr(builtins, name), default=""), test)


def _unquoted(code: str) -> str:
    """Also without the space that a reply begins with, which is no indentation."""
    is_quoted = code.strip().startswith("'") and not code.strip().startswith("'''")
    return code.strip()[1:].removesuffix("'") if is_quoted else re.sub(r"\A (?=\S)", "", code)


def _implied_imports(tests: Sequence[str]) -> list[str]:
    """The standard modules that assertions use, as in math.isclose. Earlier releases stored no test_imports."""
    owners = set(re.findall(r"(\w+)\.\w", "\n".join(tests))) & Statement("\n".join(tests)).reads
    return [f"import {name}" for name in sorted(owners & sys.stdlib_module_names)]


def _statements(record: Record, field: str) -> list[str]:
    given = record.value(field)
    lines = listed_texts(given) if isinstance(given, str) else given
    if not isinstance(lines, list) or not all(isinstance(each, str) and each.strip() for each in lines):
        raise UserError(f"{record.place}: {field} must be a list of Python statements.")
    for each in lines:
        if Statement(each).tree is None:
            raise UserError(f"{record.place}: {field} has {each!r:.60}, which is no Python. Use JSONL.")
    return lines
