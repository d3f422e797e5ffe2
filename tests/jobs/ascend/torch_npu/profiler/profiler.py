import time
from pathlib import Path

from torch_npu.profiler.analysis.prof_common_func._constant import say


def analyse(profiler_path):
    """Waits for as long as ./hold exists, and fails if ./corrupt does."""
    Path("analysing").touch()
    while Path("hold").exists():
        time.sleep(0.01)
    if Path("corrupt").exists():
        return say("ERROR", "Call analyse failed.")
    say("INFO", "Start parsing profiling data")
    [trace] = Path(profiler_path).glob("*_ascend_pt")
    (trace / "kernel_details.csv").touch()
