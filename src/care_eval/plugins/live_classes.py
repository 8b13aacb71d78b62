"""A class of the caller's process, as in a notebook, becomes a plug-in file, and from there on is like any other."""

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch

from care_eval.errors import UserError
from care_eval.plugins.imports import local_modules
from care_eval.plugins.live_modules import LiveModule, Unwritable, plugin_kinds
from care_eval.store.ownership import atomic
from care_eval.study.keys import digest


def save_class(own: type, folder: Path) -> Path:
    """Each version has a folder of its own, so that a study's file stays as it is when the class is defined anew."""
    if not plugin_kinds(own):
        raise UserError(f"{own.__name__} is no plug-in. Give a subclass of one of care_eval's, such as UnmaskingOrder.")
    try:
        module = LiveModule(own)
    except Unwritable as error:
        raise UserError(f"{own.__name__} {error}.") from None
    name = Path(f"class_{own.__name__}.py")
    files = {name: module.source.encode(), **dict(_modules_of_session(module.source))}
    if module.tensors:
        files[Path(module.tensor_file)] = safetensors.torch.save(module.tensors)
    folder /= digest({file.as_posix(): hashlib.sha256(content).hexdigest() for file, content in files.items()})
    for path, content in ((folder / file, content) for file, content in files.items()):
        if not path.is_file() or path.read_bytes() != content:
            # A file that is there has been edited, and is set aside.
            with atomic(path, lambda _: False) as temporary:
                temporary.write_bytes(content)
    return folder / name


def _modules_of_session(source: str) -> Iterator[tuple[Path, bytes]]:
    """The modules that only this process can import, such as those beside a notebook, with their places in a copy."""
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "plug-in.py")).write_text(source, encoding="utf-8")
        modules = {path: name for path, name in local_modules(file).items() if name}
    if not modules:
        return
    command = [sys.executable, "-P", "-c", "import sys; print(*sys.path, sep='\\n')"]
    of_jobs = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    only_here = {Path(entry).resolve() for entry in sys.path} - {Path(entry).resolve() for entry in of_jobs}
    for path, name in modules.items():
        root = path.resolve().parents[name.count(".") + (path.name == "__init__.py")]
        if root in only_here:
            yield path.resolve().relative_to(root), path.read_bytes()
