"""What the command can show without training: help, the config, and tab completions."""

import os
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.object_type import ObjectType
from omegaconf import DictConfig, OmegaConf

from rlrun.config.catalog import GROUPS, Catalog
from rlrun.config.compose import compose_request
from rlrun.config.hydra_settings import compose_hydra_node
from rlrun.config.interpolation import escaped
from rlrun.config.overrides import parse_overrides
from rlrun.config.request import Request, read_request
from rlrun.config.run_config import RunConfig, to_yaml
from rlrun.config.tree import ABSENT, lookup
from rlrun.core.errors import Refusal

HELP = """\
rlrun trains reinforcement-learning agents, and logs them to MLflow.

  rlrun [KEY=VALUE ...]             train one run; --cfg job shows its keys
  rlrun -m KEY=A,B ...              sweep: one parent run, and a child per job
  rlrun ui [--port N]               serve the MLflow UI
  rlrun resume RUN [KEY=VALUE ...]  continue a run: a folder or an MLflow id
  rlrun eval RUN [episodes=N] [video=true]
  rlrun export RUN                  write policy.onnx and log an MLflow model
  rlrun report [EXPERIMENT]         compare runs across seeds

{groups}

  rlrun algo=impala_softmax
  rlrun algo=dqn env=Acrobot-v1 replay=prioritized total_steps=2e5
  rlrun algo=ppo model=lstm algo.lr=1e-3 'callbacks=[grad_flow]'
  rlrun -m algo=ppo,a2c seed=0,1,2

--config-dir DIR adds your own options. Tab: eval "$(rlrun -sc install=bash)"\
"""


def print_help(config_dir: Path | None) -> None:
    catalog = Catalog([config_dir] if config_dir else [])
    lines = []
    for group in (*GROUPS, "recipe"):
        options = " ".join(catalog.options(group))
        if group == "env":  # too many to list
            options = "any Gymnasium or PettingZoo id, module:name, or a file in conf/env"
        if group == "recipe":
            options += " PATH.yaml"
        lines += textwrap.wrap(
            options, 80, initial_indent=f"  {group + '=':<11}", subsequent_indent=" " * 13
        )
    print(HELP.format(groups="\n".join(lines)))


def print_config(config: RunConfig, request: Request, part: str, package: str | None) -> None:
    shown: Any = {} if part == "hydra" else config.values
    if part != "job":
        hydra = OmegaConf.to_container(compose_hydra_node(request).hydra, enum_to_str=True)
        assert isinstance(hydra, dict)
        shown = {"hydra": {k: v for k, v in hydra.items() if "help" not in str(k)}} | shown
    if package not in (None, "_global_"):
        shown = lookup(shown, tuple(str(package).split(".")))
        if shown is ABSENT:
            raise Refusal(f"The config has no {package}. Leave out --package to see all of it.")
    elif part == "job":
        chosen = " ".join(f"{group}={option}" for group, option in config.choices.items())
        print("#", " ".join(chosen.split()))
    for notice in config.notices:
        print(notice, file=sys.stderr)
    print(to_yaml(shown), end="")


class CompletionLoader(ConfigLoaderImpl):
    """Gives Hydra's completion plugins the options and keys that rlrun would accept."""

    def get_group_options(
        self, group_name: str, results_filter: ObjectType | None = None, *_: Any, **__: Any
    ) -> list[str]:
        if results_filter == ObjectType.GROUP:
            return [] if group_name else [*GROUPS, "recipe"]
        return Catalog().options(group_name) if group_name in (*GROUPS, "recipe") else []

    def load_configuration(
        self, config_name: str | None, overrides: list[str], *_: Any, **__: Any
    ) -> DictConfig:
        try:
            request = read_request(parse_overrides(overrides, sweep=True))
            values = compose_request(request, command_line=True).values
        except Refusal:
            values = {}  # a command that is half typed
        return DictConfig(escaped(values))


def complete(words: list[str]) -> None:
    if "COMP_LINE" in os.environ:  # Hydra's own parser takes no flag between overrides
        os.environ["COMP_LINE"] = re.sub(r" (-m|--multirun)(?= )", "", os.environ["COMP_LINE"])
    loader = CompletionLoader(create_config_search_path(None))
    try:
        Hydra("rlrun", loader).shell_completion("config", words)
    except (ValueError, KeyError):
        raise Refusal("Write -sc install=SHELL or uninstall=SHELL: bash, zsh or fish.") from None
