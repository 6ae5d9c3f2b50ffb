"""Collect the definitions that a script uses from real, tested modules, and nothing else."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


class _WithoutAnnotations(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return ast.Assign([node.target], node.value, lineno=0) if node.value else None


def _statements(file: str) -> Iterator[tuple[str, ast.stmt]]:
    """Yield each top-level statement with the name that it defines or changes."""
    tree = _WithoutAnnotations().visit(ast.parse((_PACKAGE / file).read_text(encoding="utf-8")))
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign):
            yield next(n.id for n in ast.walk(node.targets[0]) if isinstance(n, ast.Name)), node
        elif isinstance(node, ast.Import):
            yield node.names[0].asname or node.names[0].name, node
        elif isinstance(node, ast.ImportFrom) and not (
            node.level or "gpudiag" in (node.module or "")
        ):
            for alias in node.names:
                yield alias.asname or alias.name, ast.ImportFrom(node.module, [alias], 0)


def _mentions(node: ast.AST) -> set[str]:
    """Return the names in a node, and the attributes, each with a dot before it."""
    names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    return names | {f".{each.attr}" for each in ast.walk(node) if isinstance(each, ast.Attribute)}


def _trimmed(node: ast.stmt, used: set[str]) -> ast.stmt:
    """Leave out of a class the methods that are abstract or never called."""
    if not isinstance(node, ast.ClassDef):
        return node
    body = [
        each
        for each in node.body
        if not isinstance(each, ast.FunctionDef)
        or (
            f".{each.name}" in {*used, ".__init__"} and "NotImplementedError" not in _mentions(each)
        )
    ]
    return ast.ClassDef(**{**vars(node), "body": body or [ast.Pass()]})


def definitions(script: str, files: Sequence[str]) -> tuple[str, str]:
    """Return the imports and the other definitions that `script` needs from the package's files."""
    statements = [each for file in files for each in _statements(file)]
    used, before = _mentions(ast.parse(script)), set[str]()
    while used != before:
        before = used
        needed = [_trimmed(node, used) for name, node in statements if name in used]
        used = used.union(*map(_mentions, needed))
    imports = {ast.unparse(n) for n in needed if isinstance(n, ast.Import | ast.ImportFrom)}
    rest = [node for node in needed if not isinstance(node, ast.Import | ast.ImportFrom)]
    rest.sort(key=lambda node: not isinstance(node, ast.Assign))  # constants first
    in_order = sorted(imports, key=lambda line: (line.startswith("from"), line))
    return "\n".join(in_order), ast.unparse(ast.Module(rest, []))
