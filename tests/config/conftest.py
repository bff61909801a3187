import pytest


@pytest.fixture
def write(workdir):
    """Writes a file below an empty working directory, and gives its relative path."""

    def write(name, text):
        path = workdir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    return write
