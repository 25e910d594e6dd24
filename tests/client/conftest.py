import sys
from pathlib import Path

import pytest

from tests.client.recorder import Recorder

# The client is a distribution of its own, and is not installed beside the service.
sys.path.insert(0, str(Path(__file__).parents[2] / "client"))


@pytest.fixture
def router():
    with Recorder() as recorder:
        yield recorder
