"""Fingerprints of code: they change with its meaning, not with comments, layout or file times."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from shiftgauge.errors import UserError
from shiftgauge.files import digest

PACKAGE = Path(__file__).resolve().parent


def parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


class _Meaning(ast.NodeTransformer):
    """Drops docstrings, a family's citation and what only a type checker sees."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        return None if getattr(node.targets[0], "id", "") == "REFERENCE" else node

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        if getattr(node.test, "id", "") == "TYPE_CHECKING":
            return node.orelse
        return self.generic_visit(node)


def _imports(tree: ast.AST, path: Path, root: Path | None) -> Iterator[Path]:
    """The files in this package or under `root` that `tree` imports, at any depth in the file."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        relative = isinstance(node, ast.ImportFrom) and node.level
        for alias in node.names:
            parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
            folder = path.parents[relative - 1] if relative else root
            if parts[0] == PACKAGE.name:
                folder, parts = PACKAGE, parts[1:]
            if folder is None:
                continue  # a library
            if relative:
                yield folder / "__init__.py"
            for part in parts:
                yield folder / f"{part}.py"
                folder /= part
                yield folder / "__init__.py"


@cache
def _read(path: Path, root: Path | None) -> tuple[str, frozenset[Path]]:
    tree = _Meaning().visit(parse(path))
    imported = frozenset(file for file in set(_imports(tree, path, root)) if file.is_file())
    return digest(ast.unparse(tree)), imported


def fingerprint(*paths: Path) -> str:
    """A digest of these files and of every local file they import, directly or not."""
    seen: dict[Path, str] = {}
    waiting = [(path.resolve(), path.resolve().parent) for path in paths]
    while waiting:
        path, root = waiting.pop()
        if path not in seen:
            seen[path], imported = _read(path, None if PACKAGE in path.parents else root)
            waiting += [(file, root) for file in imported]
    return digest(sorted(seen.values()))
