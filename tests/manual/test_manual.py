"""What the manual says of itself and of the command."""

import os
import re

from harness import ROOT, command

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
FLAGS = ROOT / "docs" / "reference" / "flags.md"
INTRODUCTION = """# Flags

This is what `dyn-prof --help` and each command's `--help` print. To bring it up to date, run
`UPDATE_FLAGS=1 .venv/bin/pytest tests/manual`.
"""


def helps(*words):
    """That of a command, and of each one under it."""
    text = command(*words, "--help").stdout
    yield f"\n## {' '.join(['dyn-prof', *words])}\n\n```text\n{text.rstrip()}\n```\n"
    lists = text.split("Usage:")[1].split("Options:")[0]
    for name in re.findall(r"^  ([a-z]+)  ", lists, re.MULTILINE):
        yield from helps(*words, name) if name != "help" else ()


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def test_the_page_of_flags_is_the_help(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    text = INTRODUCTION + "".join(helps())
    if os.environ.get("UPDATE_FLAGS"):
        FLAGS.write_text(text)
    assert "## dyn-prof watch add\n" in text
    assert FLAGS.read_text() == text


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
