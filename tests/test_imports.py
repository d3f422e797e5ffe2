"""No modules import each other in a circle, and each crate uses only the layers below it."""

import graphlib

import pytest
from imports import ROOT, between_siblings, of_crate, of_package

CRATES = sorted(it.parent for it in (ROOT / "src/lib.rs", *ROOT.glob("*/src/lib.rs")))
# From the bottom up, as in docs/architecture.md.
LAYERS = [
    "os",
    "analysis",
    "protocol",
    "stacks",
    "monitor",
    "transport",
    "client",
    ".",
    "tools",
    "python",
]


def circle_in(imports):
    try:
        graphlib.TopologicalSorter(between_siblings(imports)).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize("crate", CRATES, ids=lambda it: str(it.relative_to(ROOT)))
def test_a_crate_has_no_circle(crate):
    assert circle_in(of_crate(crate)) is None


def test_the_package_has_no_circle():
    assert circle_in(of_package(ROOT / "python/dyn_prof")) is None


def test_a_crate_uses_only_the_layers_below_it():
    assert sorted(ROOT / it / "src" for it in LAYERS) == CRATES
    names = [f"dyn_prof_{it}".removesuffix("_.") for it in LAYERS]
    for height, layer in enumerate(LAYERS):
        manifest = (ROOT / layer / "Cargo.toml").read_text()
        lines = manifest.split("\n[dependencies]\n")[1].split("\n[")[0].splitlines()
        used = {line.replace(".", " ").split(" ")[0] for line in lines}
        assert used.isdisjoint(names[height:]), layer


@pytest.mark.parametrize(
    ("files", "circle"),
    [
        ({"a.rs": "use crate::{c, b::{B, C}};", "b/mod.rs": "fn f() { crate::a::g() }"}, "a b"),
        ({"lib.rs": "pub use crate::a::A;", "a.rs": "use super::b;", "b.rs": "crate::A"}, "a b"),
        ({"m/a.rs": "use super::b::B;", "m/b.rs": "use crate::m::a::A;"}, "m.a m.b"),
        ({"m/mod.rs": "use self::a::A;", "m/a.rs": "use super::M; // crate::m::b"}, ""),
    ],
)
def test_a_circle_in_rust_is_found(tmp_path, files, circle):
    found = circle_in(of_crate(write(tmp_path, {"lib.rs": ""} | files)))
    assert set(found or ()) == set(circle.split())


def test_a_circle_in_python_is_found(tmp_path):
    files = {"a.py": "from top import b", "b/c.py": "def f():\n    import top.a"}
    assert set(circle_in(of_package(write(tmp_path / "top", files)))) == {"a", "b"}
