"""Finding the absolute paths in a plug-in's files, whoever's they are."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

_TEXTS = (".py", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".sh")
_REST = r"[^\s'\"`,;()<>]*"
_PATH = re.compile(
    # It starts a word, so it is no part of a URL, of `and/or` or of `{folder}/data`.
    r"(?:(?<![^\s'\"`(\[=,:;@|!])|(?<=file://)|(?<=\\[nt]))(?!(?<=:)//)"
    rf"(?:/{{1,2}}(?!\d+/)\w[\w.+-]*/\.?[\w{{$%]|/\w[\w-]*\.[a-z]\w+"
    rf"|~[^\W\d][\w.-]*/|[A-Za-z]:[\\/]+\w[\w .-]+[\\/]){_REST}"
)
# The same on every machine, or a route of a web service.
_NOBODYS = re.compile(r"/(?:dev/(?!shm/)|proc/|sys/|etc/|bin/|usr/(?:local/)?(?:bin|lib|share|cuda)|api/|v\d+/)")
_HOMES = re.compile(r"/(?:home|Users|scratch)/")
_ROOT = re.compile(r"/\w[\w.-]*/?")
_JOINS = ("join", "Path", "PurePath", "PosixPath")
_MATCHES = ("endswith", "split", "rsplit", "partition", "rpartition", "removesuffix", "urljoin")


def absolute_paths(name: str, content: bytes) -> list[str]:
    """In code or settings, comments included. Data is the corpus's own text, and is not searched."""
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
    """As of `Path("/home") / "name"`, where neither string is a path by itself."""
    if isinstance(head, ast.Constant) and _ROOT.fullmatch(root := str(head.value)):
        yield f"{root.rstrip('/')}/{str(tail.value) if isinstance(tail, ast.Constant) else '{}'}"
