"""Copies of a study's files that do not say where, or by whom, it was run.

Keys depend on the content of local files and never on their paths, so such a copy passes every check.
"""

import ast
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from care_eval.store.files import read_table, table_bytes
from care_eval.study.layout import PACKAGE, StorePaths

# This stands for every local folder.
_LOCAL = "local"
# The values of these keys are a user's text, on which keys depend.
_VERBATIM = ("template", "stop", "chat_format", "defaults", "names")
_WHOLE_PATH = re.compile(r"([^=/]+=)?(/.*/)([^/]*)", re.DOTALL)
_WITHIN_TEXT = re.compile(r"(?<![^\s'\"(=])(?:file://)?/(?:[^/\s'\"]+/)+")
_NAMED_PATHS = 3
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class Anonymiser:
    def __init__(self) -> None:
        self._folders, self._hosts = {str(PACKAGE.parent), str(Path.home())}, set[str]()

    def value(self, content: Any, key: str = "") -> Any:
        """JSON content, with each local path cut down to its last part."""
        if isinstance(content, Mapping):
            verbatim = key in _VERBATIM
            return content if verbatim else {self.value(k): self.value(v, k) for k, v in content.items()}
        if isinstance(content, list):
            return content if key == "stop" else [self.value(each, key) for each in content]
        if not isinstance(content, str) or key == "chat_format":
            return content
        if key == "languagetool" and (host := urlsplit(content).hostname) not in _THIS_MACHINE:
            self._hosts.add(str(host))
        if content.startswith(("{", "[")):
            with suppress(ValueError):
                inner = json.loads(content)
                return content if (own := self.value(inner)) == inner else json.dumps(own, separators=(",", ":"))
        if key != "notes" and (path := _WHOLE_PATH.fullmatch(content)):
            self._folders.add(path[2].rstrip("/"))
            return f"{path[1] or ''}{_LOCAL}/{path[3]}"
        return self.text(content)

    def text(self, content: str) -> str:
        # A known folder may have spaces in it.
        for folder in sorted(filter(_is_telling, self._folders), key=len, reverse=True):
            content = content.replace(f"{folder}/", f"{_LOCAL}/")
        return _WITHIN_TEXT.sub(f"{_LOCAL}/", content)

    def file(self, path: Path) -> bytes:
        """Rows are never touched: they are prompts and samples."""
        if path.suffix == ".parquet":
            table, provenance = read_table(path)
            return path.read_bytes() if (own := self.value(provenance)) == provenance else table_bytes(table, own)
        if path.suffix == ".json":
            return _as_json(self.value(json.loads(path.read_bytes())))
        return path.read_bytes()

    def store(self, store: StorePaths, files: Iterator[Path]) -> Iterator[tuple[str, bytes]]:
        """Copies, by their names within the store. The manifests vouch for the copies, and tell no times."""
        copies = {store.relative(path): path for path in files}
        manifests = {name: path for name, path in copies.items() if name.startswith("manifests/")}
        # They are read twice, so that the folders named in any of them are known in all files.
        for path in manifests.values():
            self.file(path)
        listed = {}
        for name in (name for name in copies if name not in manifests):
            content = self.file(copies[name])
            listed[name] = {"sha256": hashlib.sha256(content).hexdigest(), "bytes": len(content), "mtime_ns": 0}
            yield name, content
        for name, path in manifests.items():
            manifest = json.loads(self.file(path))
            for entry in manifest["files"]:
                entry.update(listed[entry["path"]])
            yield name, _as_json(manifest)

    def what_remains(self, code: Mapping[str, bytes]) -> list[str]:
        """What cannot be taken out: a path within a plug-in's `code`, or a server's address, on which keys depend."""
        folders = [folder for folder in sorted(self._folders) if _is_telling(folder)]
        found = []
        for name, content in code.items():
            paths = [each for each in folders if f"{each}/".encode() in content] or _absolute_paths(name, content)
            found += [f"{name} names {path}" for path in paths[:_NAMED_PATHS]]
        return found + [f"the address of the LanguageTool server names {host}" for host in sorted(self._hosts)]


def _is_telling(folder: str) -> bool:
    return len(folder) > 1


def _as_json(content: Any) -> bytes:
    return (json.dumps(content, indent=1) + "\n").encode()


_TEXTS = (".py", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".sh")
_REST = r"[^\s'\"`,;()<>]*"
_PATH = re.compile(
    # It starts a word, so it is no part of a URL, of `and/or` or of `{folder}/data`.
    r"(?:(?<![^\s'\"`(\[=,:;@|!])|(?<=file://)|(?<=\\[nt]))(?!(?<=:)//)"
    rf"(?:/{{1,2}}(?!\d+/)\w[\w.+-]*/\.?[\w{{$%]|/\w[\w-]*\.[a-z]\w+"
    rf"|~[^\W\d][\w.-]*/|[A-Za-z]:[\\/]+\w[\w .-]+[\\/]){_REST}"
)
# These paths are the same on every machine, or routes of a web service.
_NOBODYS = re.compile(r"/(?:dev/(?!shm/)|proc/|sys/|etc/|bin/|usr/(?:local/)?(?:bin|lib|share|cuda)|api/|v\d+/)")
_HOMES = re.compile(r"/(?:home|Users|scratch)/")
_ROOT = re.compile(r"/\w[\w.-]*/?")
_JOINS = ("join", "Path", "PurePath", "PosixPath")
_MATCHES = ("endswith", "split", "rsplit", "partition", "rpartition", "removesuffix", "urljoin")


def _absolute_paths(name: str, content: bytes) -> list[str]:
    """Anyone's paths in code or settings, comments included. Data is the corpus's own text, and is not searched."""
    if (suffix := PurePosixPath(name).suffix) not in _TEXTS:
        return []
    text = content.decode(errors="replace")
    texts = [text]
    with suppress(SyntaxError, ValueError, RecursionError):
        if suffix == ".py":
            texts = [*_strings(ast.parse(content)), *_comments(text)]
    found = (path for text in texts for path in _PATH.findall(text))
    return list(dict.fromkeys(path for path in found if not _NOBODYS.match(path)))


def _comments(source: str) -> Iterator[str]:
    return (line.partition("#")[2] for line in source.splitlines())


def _strings(node: ast.AST, is_tail: bool = False) -> Iterator[str]:
    """A tail comes after something else, as in `folder + "/data/x.pt"`, or is a pattern."""
    tails: list[ast.expr] = []
    match node:
        case ast.Constant(value=str() | bytes() as value):
            text = value if isinstance(value, str) else value.decode(errors="replace")
            yield f"_{text}" if is_tail and not _HOMES.match(text) else text
        case ast.JoinedStr():
            pieces = (str(each.value) if isinstance(each, ast.Constant) else "{}" for each in node.values)
            yield from _strings(ast.Constant("".join(pieces)), is_tail)
            yield from (text for each in node.values if isinstance(each, ast.FormattedValue) for text in _strings(each))
            return
        case ast.BinOp(op=ast.Add()) | ast.AugAssign(op=ast.Add()):
            head, tail = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
            tails = [] if isinstance(head, ast.Constant) else [tail]
            if isinstance(head, ast.Constant) and str(head.value).endswith("/"):
                yield from _joined(head, tail)
        case ast.BinOp(op=ast.Div(), left=ast.Call(args=[head]), right=tail):
            yield from _joined(head, tail)
        case ast.Call(func=function, args=[head, *others]):
            owner, _, called = ast.unparse(function).rpartition(".")
            tails = node.args if owner in ("re", "regex") or called in _MATCHES else []
            if called in _JOINS and len(others) > 1 and ast.unparse(head) in ("'/'", "os.sep", "os.path.sep"):
                yield from _joined(ast.Constant(f"/{getattr(others[0], 'value', '')}"), others[1])
            elif called in _JOINS and others:
                yield from _joined(head, others[0])
    for child in ast.iter_child_nodes(node):
        yield from _strings(child, child in tails)


def _joined(head: ast.expr, tail: ast.expr) -> Iterator[str]:
    """The path of `Path("/home") / "name"`, where neither string is a path by itself."""
    if isinstance(head, ast.Constant) and _ROOT.fullmatch(root := str(head.value)):
        yield f"{root.rstrip('/')}/{str(tail.value) if isinstance(tail, ast.Constant) else '{}'}"
