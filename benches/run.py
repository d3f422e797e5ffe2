"""`make bench [ONLY=name]`: runs each `bench_<name>.py` here in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path


def main() -> None:
    scripts = sorted(Path(__file__).parent.glob("bench_*.py"))
    chosen = [it for it in scripts if it.stem.removeprefix("bench_") in sys.argv[1:]] or scripts
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    failed = [subprocess.run([sys.executable, it], env=environment).returncode for it in chosen]
    sys.exit(any(failed))


if __name__ == "__main__":
    main()
