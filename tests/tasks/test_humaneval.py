import socket
import sys

import pytest
from support.paths import real_data

from care_eval.errors import UserError
from care_eval.metrics import sandbox
from care_eval.metrics.sandbox import Limits, execute, execute_all
from care_eval.records import read_records
from care_eval.tasks import humaneval

pytestmark = pytest.mark.usefixtures("needs_sandbox")

DOC = {
    "prompt": 'import math\n\n\ndef double(x):\n    """Twice x."""\n',
    "test": "def check(candidate):\n    assert candidate(2) == 4",
    "entry_point": "double",
}
WHOLE = "def double(x):\n    return 2 * x\n"


def outcome(body, **limits):
    """Of a right solution that first does `body`."""
    return execute(humaneval.program(DOC, f"    {body}\n    return 2 * x\n"), Limits(**limits))


def test_all_canonical_solutions_pass_and_all_empty_bodies_fail():
    records = list(read_records(real_data("humaneval/test.jsonl.gz")))
    docs, solutions = humaneval.read(records), [record.text("canonical_solution") for record in records]
    assert humaneval.mark(docs, solutions, execute_all)["score"] == [1] * 164
    assert humaneval.mark(docs, [""] * 164, execute_all)["score"] == [0] * 164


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
    ],
)
def test_a_right_solution_passes_in_any_dress_and_a_wrong_one_in_none(answer):
    wrong = answer.replace("return 2", "return 3").replace("return two()", "return 3")
    assert humaneval.mark([DOC] * 2, [answer, wrong], execute_all)["score"] == [1, 0]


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
