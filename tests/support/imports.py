"""Which of the project's modules import which, read from the source."""

import ast
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
RUST_PATH = re.compile(r"\b(?:crate|self|super)(?:::\w+)*(?:::\{[^;]*\})?")


def module_of(file, root):
    parts = file.relative_to(root).with_suffix("").parts
    return parts[:-1] if parts[-1] in ("mod", "lib", "__init__") else parts


def expand(tree):
    """The paths in one such as `a::{b, c::{d, e}}`."""
    while group := re.search(r"((?:\w+::)*)\{([^{}]*)\}", tree):
        members = (it.split(" as ")[0].strip() for it in group[2].split(","))
        paths = ",".join(group[1] + it for it in members if it)
        tree = tree[: group.start()] + paths + tree[group.end() :]
    return [it.split("::") for it in tree.split(",")]


def without_tests(file):
    source = re.split(r"^#\[cfg\(test\)\]\nmod \w+ \{", file.read_text(), flags=re.MULTILINE)[0]
    return re.sub(r"//.*", "", source)


def of_crate(root):
    """Pairs of a module and what it names. The root's re-exports stand for their sources."""
    trees = re.findall(r"use (?:self::|crate::)?([^;]*);", without_tests(root / "lib.rs"))
    exported = {path[-1]: path for tree in trees for path in expand(tree)}
    for file in root.rglob("*.rs"):
        if file.stem == "tests":
            continue
        module = module_of(file, root)
        for tree in RUST_PATH.findall(without_tests(file)):
            for path in expand(tree):
                base = () if path[0] == "crate" else module[: len(module) - path.count("super")]
                rest = [it for it in path if it not in ("crate", "self", "super")]
                if rest and not base:
                    rest = exported.get(rest[0], rest)
                yield module, (*base, *rest)


def of_package(root):
    """The same for Python. Imports within functions, and those for types, count too."""
    for file in root.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, *path in ((prefix + it.name).split(".") for it in node.names):
                    if package == root.name:
                        yield module_of(file, root), tuple(path)


def between_siblings(imports):
    """A graph in which an import counts for the two modules where its ends' paths part."""
    graph = defaultdict(set)
    for source, target in imports:
        for depth, (own, other) in enumerate(zip(source, target, strict=False), 1):
            if own != other:
                graph[".".join(source[:depth])].add(".".join(target[:depth]))
                break
    return graph
