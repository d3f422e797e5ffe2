import functools
import tempfile
from pathlib import Path


@functools.cache
class ProfPathCreator:
    def __init__(self):
        self._dir_path = self._prof_path = None
        self.is_prof_inited = False

    def create_prof_dir(self):
        Path(self._dir_path).mkdir(exist_ok=True)
        self._prof_path = Path(tempfile.mkdtemp("_ascend_pt", dir=self._dir_path))
        self.is_prof_inited = True
