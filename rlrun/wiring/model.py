"""What the config says about the networks."""

from collections.abc import Mapping
from typing import Any

from rlrun.models.options import ModelOptions
from rlrun.wiring.instantiate import factory


def model_options(values: Mapping[str, Any]) -> ModelOptions:
    model = {**values["model"], "trunk": factory(values["model"]["trunk"], "model.trunk")}
    return ModelOptions(**model, central=values["critic"]["central"])
