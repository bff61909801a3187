import pytest

from tests.tracking.stores import copy_empty_store


@pytest.fixture
def store(workdir):
    """A working directory whose embedded store exists and is empty."""
    return copy_empty_store(workdir / "outputs")
