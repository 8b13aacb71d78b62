"""HumanEval and MBPP: from a reply to the program that the sandbox runs, and from its outcome to its marks."""

import ast
import builtins
import re
import sys
from collections.abc import Sequence

from care_eval.errors import UserError
from care_eval.metrics.sandbox import LACKS, PACKAGES, PASSED, TIMED_OUT
from care_eval.plugins.lm_eval_tasks import task_config
from care_eval.protocols.answers.items import Doc, Question, ReadOut, filled_text, listed_texts, render
from care_eval.protocols.answers.solutions import Statement, completion
from care_eval.records import Record
from care_eval.study.declarations.task import Executor
from care_eval.study.shards import ScoreShard

_DEFINED = re.compile(r"^[ \t]*(?:async +)?def\s+(\w+)", re.MULTILINE)
_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


def read_humaneval(records: Sequence[Record]) -> list[Doc]:
    for record in records:
        if not record.text("entry_point").isidentifier():
            raise UserError(f"{record.place}: entry_point must be the name of a function.")
        for field in ("prompt", "test"):
            _require_modules(record, field, record.text(field))
    return [{name: filled_text(record, name) for name in ("prompt", "test", "entry_point")} for record in records]


def ask_humaneval(doc: Doc, shots: Sequence[Doc], chat: bool) -> Question:
    config = task_config("humaneval", "humaneval_instruct" if chat else "humaneval")
    return Question(render(config["doc_to_text"], doc), render(config.get("gen_prefix", ""), doc))


def read_mbpp(records: Sequence[Record]) -> list[Doc]:
    """Takes the full form of MBPP and the sanitized one."""
    docs: list[Doc] = []
    for record in records:
        text = filled_text(record, "prompt" if "prompt" in record.fields and "text" not in record.fields else "text")
        if not (tests := _statements(record, "test_list")):
            raise UserError(f"{record.place}: test_list must be a list of assertions.")
        imports = _statements(record, "test_imports") if record.fields.get("test_imports") else []
        _require_modules(record, "test_imports", "\n".join(imports))
        setup = [line for line in imports if line not in _implied_imports(tests)]
        setup += [record.text("test_setup_code")] if "test_setup_code" in record.fields else []
        each = {f"test_{number}": test for number, test in enumerate(tests)}
        docs.append({"text": text, "test_list": tests, "test_setup_code": "\n".join(setup), **each})
    return docs


def mark(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
    outcomes = execute(list(map(program, docs, answers)))
    return {
        "score": [float(outcome == PASSED) for outcome in outcomes],
        "timed_out": [float(outcome == TIMED_OUT) for outcome in outcomes],
        "missing_module": [float(outcome.startswith(LACKS)) for outcome in outcomes],
        "unanswered": [float(not answer.strip()) for answer in answers],
    }


def read_out(doc: Doc, answer: str, shard: ScoreShard) -> ReadOut:
    """Whatever passes the tests is right."""
    return _code_and_test(doc, answer)[0], doc.get("test") or "\n".join(doc["test_list"])


def program(doc: Doc, answer: str) -> str:
    code, test = _code_and_test(doc, answer)
    # Python takes these only at the top of a file.
    futures, code = "".join(_FUTURE.findall(code)), _FUTURE.sub("", code)
    return f"{futures}{doc.get('prompt', '')}{code}\n\n{test}\n"


def _code_and_test(doc: Doc, answer: str) -> tuple[str, str]:
    """An item of HumanEval names its function and has a prompt to continue. One of MBPP has only its assertions."""
    if name := doc.get("entry_point"):
        return completion(doc["prompt"], answer, name, doc["test"]), f"{doc['test']}\n\ncheck({name})"
    # The setup is in the test, since it may use the answer's classes.
    test = "\n".join([*_implied_imports(doc["test_list"]), doc["test_setup_code"], *doc["test_list"]])
    code = "\n```\n".join(map(_unquoted, answer.partition("[DONE]")[0].split("[BEGIN]")))
    called = Statement(test).reads
    names = [name for name in _DEFINED.findall(code) if name in called]
    # The tests may call the likes of set too, so such a name is the last choice.
    return completion("", code, min(names, key=lambda name: hasattr(builtins, name), default=""), test), test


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


def _require_modules(record: Record, field: str, code: str) -> None:
    """Without a module that an item imports every answer would fail, and only after it was generated."""
    tree = Statement(code).tree
    for node in tree.body if tree else ():
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module or ""]
        if lacking := {name.partition(".")[0] for name in names} - {*sys.stdlib_module_names, *PACKAGES}:
            raise UserError(
                f"{record.place}: {field} imports {min(lacking)}, but generated code can import only the standard "
                f"library and {', '.join(PACKAGES)}. Remove the import or the row."
            )
