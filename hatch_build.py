"""Builds the compiled kernels into the wheel."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PrecompileHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [each for each in self.metadata.core.dependencies if each.startswith(("numba", "numpy"))]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = TemporaryDirectory()
        if version == "editable":  # Its source is meant to change, so it compiles on first use.
            return
        code = Path(self._scratch.name) / "precompiled"
        command = [sys.executable, "-m", "kmeansd_kernels.precompile", code]
        # With NUMBA_CACHE_DIR set, a build compiles only what has changed since the last.
        environment = {"NUMBA_CACHE_DIR": self._scratch.name, **os.environ}
        subprocess.run(command, cwd=Path(self.root) / "kernels", env=environment, check=True)
        if code.exists():
            build_data["force_include"][str(code)] = "kmeansd_kernels/native/precompiled"
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
