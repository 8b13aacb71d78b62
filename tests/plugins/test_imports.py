import subprocess
import sys
from pathlib import Path

import pytest

import care_eval
from care_eval.plugins.imports import code_behind, local_modules

PACKAGE = Path(care_eval.__file__).parent
LOADED = "import sys; print(*(getattr(m, '__file__', None) for m in list(sys.modules.values())), sep='\\n')"


def files_loaded(code, folder):
    """By Python itself."""
    done = subprocess.run([sys.executable, "-B", "-c", f"{code}\n{LOADED}"], capture_output=True, text=True, check=True)
    return {file for line in done.stdout.splitlines() if (file := Path(line).resolve()).is_relative_to(folder)}


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)


def test_the_code_behind_a_module_is_what_python_loads_and_its_data():
    loaded = files_loaded("import care_eval.planning.jobs", PACKAGE) - {Path("None").resolve()}
    assert loaded | {PACKAGE / "planning/models.yaml"} <= set(code_behind("care_eval.planning.jobs"))
    assert PACKAGE / "protocols/prefix/reported.csv" in code_behind("care_eval.protocols.prefix.reproduction")
    assert code_behind("care_eval.errors") == [PACKAGE / name for name in ("__init__.py", "errors.py", "extensions.py")]
    assert all(file.is_relative_to(PACKAGE) for file in code_behind("care_eval.metrics.sandbox"))
    with pytest.raises(ModuleNotFoundError, match=r"care_eval\.analysis\.anovva"):
        code_behind("care_eval.analysis.anovva")


PLUGIN = """
import importlib, json, os, sys, typing
from pathlib import Path
import yaml, care_eval, first
from package.inner import deep as renamed
import bare.module
ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "lib"))
sys.path.append(os.path.join(os.path.dirname(__file__), "..", "other"))
import far, farther, on_the_path
if typing.TYPE_CHECKING:
    import unused
def later():
    import lazy
    importlib.import_module("named")
"""
TREE = {
    "own/plugin.py": PLUGIN,
    "own/first.py": "import second",
    "own/second.py": "import first",
    "own/package/__init__.py": "from .start import VALUE",
    "own/package/start.py": "VALUE = 1",
    "own/package/inner/__init__.py": "",
    "own/package/inner/deep.py": "from .. import sibling",
    **dict.fromkeys(["own/package/sibling.py", "own/package/unused.py", "own/bare/module.py", "own/unused.py"], ""),
    **dict.fromkeys(["own/lazy.py", "own/named.py", "lib/far.py", "other/farther.py", "path/on_the_path.py"], ""),
}


def test_a_plug_ins_modules_are_those_that_python_loads(tmp_path, monkeypatch):
    write(tmp_path, TREE)
    monkeypatch.syspath_prepend(tmp_path / "path")
    found = local_modules(tmp_path / "own/plugin.py")
    paths = [str(tmp_path / "own"), str(tmp_path / "path")]
    loaded = files_loaded(f"import sys; sys.path += {paths}; import plugin; plugin.later()", tmp_path)
    assert {*found, tmp_path / "own/plugin.py"} == loaded
    assert len(found) == 13
    names = {path.relative_to(tmp_path).as_posix(): name for path, name in found.items()}
    assert (names["own/package/start.py"], names["own/package/sibling.py"]) == ("package.start", "package.sibling")


def test_of_site_packages_only_a_plug_ins_own_distribution_counts(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    modules = {"lab/__init__.py": "", "lab/maths.py": "", "lab_tools.py": ""}
    write(folder, modules | {"lab/plugin.py": "from . import maths\nimport lab_tools, library", "library.py": ""})
    monkeypatch.syspath_prepend(folder)
    found = local_modules(folder / "lab/plugin.py", installed=["lab", "lab_tools"])
    assert set(found) == {folder / name for name in modules}
