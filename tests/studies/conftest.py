from tests.cli.conftest import api  # noqa: F401 (a fixture)
