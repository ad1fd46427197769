"""System programs that some tests need."""

import os
import shutil

import pytest


def require_program(name, folders=None):
    """Return the program's path. Without it the test skips, except in CI, where a skip would hide it for good."""
    if path := shutil.which(name, path=os.pathsep.join([*map(str, folders or ()), os.environ["PATH"]])):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
