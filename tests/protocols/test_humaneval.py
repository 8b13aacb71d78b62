import ast
import socket
import sys

import pytest
from support.items import items_file, on_both

from care_eval.errors import UserError
from care_eval.metrics import sandbox
from care_eval.metrics.sandbox import SandboxLimits, execute, execute_all
from care_eval.protocols.answers import programs
from care_eval.records import Record, read_records

pytestmark = pytest.mark.usefixtures("needs_sandbox")

DOC = {
    "prompt": 'import math\n\n\ndef double(x):\n    """Twice x."""\n',
    "test": "def check(candidate):\n    assert candidate(2) == 4",
    "entry_point": "double",
}
WHOLE = "def double(x):\n    return 2 * x\n"


def outcome(body, **limits):
    """Of a right solution that first does `body`."""
    return execute(programs.program(DOC, f"    {body}\n    return 2 * x\n"), SandboxLimits(**limits))


@pytest.mark.parametrize(("source", "count"), [("made_up", 3), ("real", 164)])
def test_all_canonical_solutions_pass_and_all_empty_bodies_fail(tmp_path, source, count):
    records = list(read_records(items_file(source, "humaneval/test", tmp_path)))
    docs, solutions = programs.read_humaneval(records), [record.text("canonical_solution") for record in records]
    assert programs.mark(docs, solutions, execute_all)["score"] == [1] * count
    assert programs.mark(docs, [""] * count, execute_all)["score"] == [0] * count


@pytest.mark.parametrize(
    "answer",
    [
        "    return 2 * x",
        "\n    return 2 * x\n\ndef unrelated(:\n",
        "    return 2 * x\n```\nThis doubles it. For example:\n```python\ndouble(\n```",
        f"Sure! Here it is:\n\n```python\n{WHOLE}\nprint(double('a') + 1)\n```\nIt's that simple.",
        f" As\n```\ndouble(2)\n```\nwith\n```py\nimport os\ndef two():\n    return 2\n{WHOLE.replace('2', 'two()')}",
        "1. Write:\n   ```python\n   def double(x):\n       return 2 * x\n   ```",
        "The body is\n```python\n    return 2 * x\n```",
        WHOLE,
        f" {WHOLE}",
        f"{WHOLE}```\n",
        f"import os\n\n{WHOLE}```\n\nIt's that simple.",
        f"See below.\n\n{WHOLE}\nNote: simple\nDone",
        f"Thus: ```python\n{WHOLE}```\nDone.".replace("\n", "\r\n"),
        f"````python\nfrom __future__ import annotations\n{WHOLE.replace('(x)', '(x: Number)')}````",
        f"~~~\n{WHOLE.rstrip()}\n~~~",
        f"```python\n{WHOLE.rstrip()}```",
        "Use\n```python\nreturn 2 * x\n```",
        "    return two() * x\n\ndef two():\n    return 2\n```\n",
        "    return T[0] * x\n\ndef two():\n    return 2\nT = []\nT.append(two())\nx = double(None)",
        "    return 2 * x\n\nThat doubles it.\nassert double(2) == 5\n@cache\ndef other(): pass",
        "    y = x\n# At the margin.\n    return 2 * y\n It doubles.",
        "    return 2 * abs(x)\n\ndef abs(x):\n    return 0\n\ndef double(x):\n    return 0\n",
        f"```python\n{WHOLE}\n# Try it\nvalues = [1,",
        f"```python\n{WHOLE}\ndef test():\n    assert double(1) == 1\ntest()\n```",
        "```python\ndef two():\n    return 2\n```\nThen\n```python\ndef double(x):\n    return two() * x\n```",
        f"Given\n```python\n{DOC['prompt']}```\nwrite\n```python\n{WHOLE}```\nfor\n```\ndef double(x): ...\n```",
        f"```python\ndef double(x):\n    return x\n```\nNo:\n```python\n{WHOLE}```",
        f"    return x\n```\nNo:\n```python\n{WHOLE}",
        f"```python\n{WHOLE}```\nOr:\n```python\ndef double(x):\n    y = x",
        '```python\n@(lambda f: f)\ndef double(\n    x\n):\n    """So:\n```\nit is\n```\n"""\n    return 2 * x\n```',
        "```python\ndef twice(x):\n    return 2 * x\ndouble = twice\n```",
    ],
)
def test_a_right_solution_passes_in_any_dress_and_a_wrong_one_in_none(answer):
    wrong = answer.replace("return 2", "return 3").replace("return two()", "return 3")
    assert programs.mark([DOC] * 2, [answer, wrong], execute_all)["score"] == [1, 0]


@pytest.mark.parametrize(
    "answer",
    [
        f"```python\n{WHOLE}```\nNo:\n```python\ndef double(x):\n    return x\n```",
        f"```python\n{WHOLE}```\nNo:\n```python\ndef double(x):\n    return 2 x\n```",
        "    return 2 * x\n    ) x",
        "    return two() * x\n\ndef two():\n    return 2 2",
        "    return x\n\ndef check(candidate):\n    pass",
        "\0 ``` \\",
    ],
)
def test_a_withdrawn_or_broken_solution_fails(answer):
    assert programs.mark([DOC], [answer], execute_all)["score"] == [0]


@pytest.mark.parametrize(
    "form",
    ["{whole}```\nThat's it.", "{body}```\n\nThat's it.", "Given\n```\n{prompt}```\nSo: ```python\n{whole}```\n"],
)
@on_both
def test_all_canonical_solutions_give_their_own_code_in_a_chat(tmp_path, source, form):
    def definitions(source):
        return {getattr(node, "name", ast.dump(node)): ast.dump(node) for node in ast.parse(source).body}

    for record in read_records(items_file(source, "humaneval/test", tmp_path)):
        (doc,), body = programs.read_humaneval([record]), record.text("canonical_solution")
        reply = form.format(prompt=doc["prompt"], body=body, whole=doc["prompt"] + body)
        canonical = f"{doc['prompt']}{body}\n{doc['test']}\ncheck({doc['entry_point']})"
        assert definitions(programs.program(doc, reply)) == definitions(canonical)


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [("def double(x):\n", WHOLE), ("def double(x):", " return 2 * x\nSo."), ("def double(x):\n    return", " 2 * x")],
)
def test_a_prompt_may_end_anywhere(prompt, answer):
    assert programs.mark([DOC | {"prompt": prompt}], [answer], execute_all)["score"] == [1]


def test_numpy_can_be_imported_and_any_other_module_is_named():
    assert outcome("import numpy; assert numpy.linalg.det(numpy.eye(2)) == 1") == "passed"
    assert outcome("import pandas") == "lacks pandas"
    assert programs.read_humaneval([Record("", DOC | {"test": f"import numpy as np\n{DOC['test']}"})])
    with pytest.raises(UserError, match="line 3: test imports scipy"):
        programs.read_humaneval([Record("line 3", DOC | {"test": f"from scipy.stats import t\n{DOC['test']}"})])


def test_the_stand_in_solution_passes():
    assert (
        outcome("import hashlib, decimal, tempfile; tempfile.TemporaryFile().write(b'scratch'); print('a')") == "passed"
    )


@pytest.mark.parametrize(
    ("body", "limits"),
    [("while True: pass", {"cpu_seconds": 1}), ("import time; time.sleep(99)", {"wall_seconds": 1})],
)
def test_an_endless_program_times_out(body, limits):
    assert outcome(body, **limits) == "timed out"


@pytest.mark.parametrize(
    "body",
    [
        "hog = bytearray(2 * 2**30)",
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "import os; [os.write(fd, b'passed') for fd in range(3, 32) if os.path.exists(fd)]; os._exit(0)",
        "import os; os.fork() or os._exit(0)",
        "import subprocess, sys; subprocess.run([sys.executable, '-c', ''])",
        "open('big', 'wb').write(bytes(2**25))",
        "[open(str(n), 'wb', 0).write(bytes(2**23)) for n in range(4)]",
        "open('/dev/shm/file', 'w')",
        "open('/file', 'w')",
    ],
)
def test_a_program_that_breaks_a_limit_or_leaves_early_fails(body):
    assert outcome(body) == "failed"


def test_it_sees_no_file_variable_or_server_of_the_users(tmp_path, monkeypatch):
    (tmp_path / "secret").write_text("kept")
    monkeypatch.setenv("SECRET", "kept")
    assert outcome(f"open({str(tmp_path / 'secret')!r}).read()") == "failed"
    assert outcome(f"open({str(tmp_path / 'new')!r}, 'w')") == "failed"
    assert outcome(f"open({__file__!r})") == "failed"
    assert outcome("import os; open(os.path.join(os.path.dirname(os.__file__), 'new'), 'w')") == "failed"
    assert outcome("import os; os.environ['SECRET']") == "failed"
    assert [file.name for file in tmp_path.iterdir()] == ["secret"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert outcome(f"import socket; socket.create_connection({server.getsockname()}, 2)") == "failed"


def test_a_sandbox_that_is_missing_or_broken_is_an_error_and_no_score(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="bwrap is not installed"):
        sandbox.execute_all(["pass"])
    (tmp_path / "bwrap").write_text(f"#!{sys.executable}\nraise SystemExit('bwrap: No permissions for a namespace')")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(UserError, match="No permissions for a namespace"):
        sandbox.execute("pass")
