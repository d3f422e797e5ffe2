"""Prints the licences of the crates that a wheel is built from, for `make dist` to put in it."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

NAMES = ("LICEN", "COPYING", "NOTICE", "UNLICENSE")
METADATA = "cargo metadata --locked --format-version 1 --filter-platform host-tuple"


def main() -> None:
    crates = json.loads(subprocess.check_output(METADATA.split()))["packages"]
    users = defaultdict(list)
    for crate in (it for it in crates if it["source"] is not None):
        name = f"{crate['name']} {crate['version']}"
        authors = ", ".join(crate["authors"]) or "its authors"
        print(f"{name}: copyright {authors}; {crate['license']}; {crate['repository']}")
        for file in sorted(Path(crate["manifest_path"]).parent.iterdir()):
            # Some crates have only a path there. The text of their licence comes with others.
            if file.is_file() and file.name.upper().startswith(NAMES) and file.stat().st_size > 100:
                users[file.read_text().strip()].append(name)
    for text, names in users.items():
        print("", "=" * 80, ", ".join(names), "", text, sep="\n")


if __name__ == "__main__":
    main()
