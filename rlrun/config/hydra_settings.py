"""The `hydra` node: launcher, sweeper and their settings, composed by Hydra itself."""

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.catalog import CONF, Catalog, current_hydra_rules
from rlrun.config.request import Request
from rlrun.config.tree import dotted, leaves, nearest
from rlrun.config.yaml_file import read_yaml
from rlrun.core.errors import Refusal

READ_BY_RLRUN = ("hydra.run.dir", "hydra.searchpath")
QUIET = {"hydra/job_logging": "none", "hydra/hydra_logging": "none"}  # a run keeps its own log
INSTALL = {
    "joblib": '".[sweep]"',
    "optuna": '".[sweep]"',
    # In one command, the plugin's old cloudpickle would make pip choose an obsolete version of it.
    "ray": '".[ray]" && pip install "hydra-ray-launcher>=1.2"',
    "submitit_local": "hydra-submitit-launcher",
    "submitit_slurm": "hydra-submitit-launcher",
}


def hydra_loader(catalog: Catalog) -> ConfigLoaderImpl:
    search_path = create_config_search_path(f"file://{CONF}")
    schema = search_path.get_path().pop()  # Hydra wants it last
    for folder in catalog.folders[:-1]:
        search_path.append("command-line", f"file://{folder}")
    search_path.get_path().append(schema)
    return ConfigLoaderImpl(search_path)


def check_hydra_settings(request: Request) -> None:
    """A single run needs no `hydra` node, but a typo in it is still a typo."""
    keys = [word.key_or_group for word in request.hydra]
    for layer in request.recipes:
        keys += [dotted(key) for key, _ in leaves(layer.values) if key[0] == "hydra"]
    if any(key not in READ_BY_RLRUN for key in keys):
        compose_hydra_node(request)


def compose_hydra_node(request: Request, mode: RunMode = RunMode.RUN) -> DictConfig:
    """A config that holds only `hydra`."""
    if request.hydra_setting("job.chdir"):
        raise Refusal("hydra.job.chdir is not supported: runs share the outputs/ of one folder.")
    if request.hydra_setting("sweep.subdir"):
        raise Refusal("hydra.sweep.subdir is not supported: in hydra.sweep.dir, jobs are numbered.")
    choices = QUIET | {
        group: str(option)
        for layer in request.recipes
        for group, option in layer.choices.items()
        if group.startswith("hydra/")
    }
    choices |= {w.key_or_group: str(w.value()) for w in request.hydra if "/" in w.key_or_group}
    loader = hydra_loader(request.catalog)
    setup_globals()
    at = "hydra"
    try:
        with current_hydra_rules():
            for group, option in choices.items():
                _require(group, option, loader.get_group_options(group))
            words = [f"{group}={option}" for group, option in choices.items()]
            config = loader.load_configuration("config", [*words, "~tuned"], mode)
        config = OmegaConf.masked_copy(config, "hydra")
        OmegaConf.set_struct(config, True)
        plugins = read_yaml(CONF / "hydra" / "plugins.yaml").values
        for kind in ("launcher", "sweeper"):
            settings = plugins.get(choices.get(f"hydra/{kind}"), {})
            with open_dict(config):
                config.hydra[kind].merge_with(settings)
        for layer in request.recipes:
            at = f"{layer.where(('hydra',))}hydra"
            with open_dict(config):
                config.hydra.merge_with(layer.values.get("hydra", {}))
        for word in request.hydra:
            at = str(word.input_line)
            if "/" not in word.key_or_group:
                ConfigLoaderImpl._apply_overrides_to_config([word], config)
    except (HydraException, OmegaConfBaseException) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise Refusal(f"{at}: {cause}. `rlrun --cfg hydra` lists Hydra's keys.") from None
    return config


def _require(group: str, option: str, options: list[str]) -> None:
    if option in options:
        return
    if option in INSTALL:
        raise Refusal(f"{group}={option} is not installed. Run: pip install {INSTALL[option]}")
    guess = nearest(option, options, cutoff=0)
    hint = f"Did you mean {guess}?" if guess else "Hydra has no such group."
    raise Refusal(f"{group} has no option '{option}'. {hint}")
