"""What the Python files that come with a model import. They are parsed and never run.

Imports under `try` or `if`, or inside a function, are passed over.
"""

from __future__ import annotations

import ast
import posixpath
import re
import warnings
from collections.abc import Callable, Iterator, Sequence

from envbuild.models.config import Config
from envbuild.models.description import Import, OwnCode

_MODULE = re.compile(r"\w[\w-]*(\.\w+)*", re.ASCII)


def read_own_code(documents: Sequence[Config], read: Callable[[str], bytes | None]) -> OwnCode:
    """`documents` may have an `auto_map`. `read` gives a file of the model, or None if it has none such."""
    references = [pair for document in documents for pair in _references(document)]
    imports: list[Import] = []
    unread: list[str] = []
    missing: dict[bool, list[str]] = {False: [], True: []}
    seen: set[str] = set()
    for only_for_network in (False, True):
        queue = [file for auto, file in references if auto.startswith("AutoModel") == only_for_network]
        for file in queue:
            if file in seen:
                continue
            seen.add(file)
            source = read(file)
            tree = _parse(source)
            if tree is None:
                # Only the files at the top of a model are listed.
                is_missing = source is None and "--" not in file and "/" not in file
                (missing[only_for_network] if is_missing else unread).append(file)
                continue
            for node in _unguarded_imports(tree):
                if isinstance(node, ast.Import):
                    imports += [Import(file, alias.name, None, only_for_network) for alias in node.names]
                elif node.level == 1 and node.module:
                    queue.append(posixpath.join(posixpath.dirname(file), _file_of(node.module)))
                elif node.level == 0 and node.module:
                    imports += [Import(file, node.module, a.name, only_for_network) for a in node.names]
    return OwnCode(
        classes=frozenset(auto for auto, _ in references),
        imports=tuple(dict.fromkeys(imports)),
        missing=tuple(missing[False]),
        missing_for_network=tuple(missing[True]),
        unread=tuple(unread),
    )


def _references(document: Config) -> Iterator[tuple[str, str]]:
    """Each auto class with a file that holds it. One in another repository keeps its `repository--`."""
    table = document.table("auto_map")
    entries = table.values if table else {"AutoTokenizer": document.items("auto_map")}
    for auto, entry in entries.items():
        for reference in entry if isinstance(entry, list) else [entry]:
            if isinstance(reference, str) and reference.isprintable():
                repository, dashes, target = reference.rpartition("--")
                if _MODULE.fullmatch(module := target.rpartition(".")[0]):
                    yield auto, f"{repository}{dashes}{_file_of(module)}"


def _file_of(module: str) -> str:
    return f"{module.replace('.', '/')}.py"


def _parse(source: bytes | None) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return None if source is None else ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _unguarded_imports(tree: ast.Module) -> Iterator[ast.Import | ast.ImportFrom]:
    """The imports that run whenever the file is loaded: none under `try` or `if`, or in a function."""
    return (node for node in tree.body if isinstance(node, (ast.Import, ast.ImportFrom)))
