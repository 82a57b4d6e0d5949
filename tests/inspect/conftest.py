import os
import shutil
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2]))  # for the rows of benchmarks/


@pytest.fixture(scope="session")
def tool():
    """Finds a program. Users may lack it, but CI must not."""

    def find(name):
        if path := shutil.which(name):
            return path
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is not installed; .ci/install-tools installs it")

    return find
