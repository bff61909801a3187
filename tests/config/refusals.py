import pytest

from rlrun.config.compose import compose
from rlrun.core.errors import Refusal


def refusal(*overrides, **options):
    """The message with which the overrides are refused, which must be short."""
    with pytest.raises(Refusal) as caught:
        compose(overrides, **options)
    message = str(caught.value)
    assert message.count("\n") <= 1
    return message
