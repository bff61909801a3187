"""The config of a run, from the words that describe it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlrun.config.composition import composition
from rlrun.config.hydra_settings import checked_hydra_node
from rlrun.config.overrides import parse_overrides
from rlrun.config.request import Request, read_request
from rlrun.config.run_config import RunConfig
from rlrun.core.errors import Refusal


def compose(
    overrides: Sequence[str], *, command_line: bool = False, config_dir: Path | None = None
) -> RunConfig:
    """The config of one run, or a Refusal. It leaves Hydra's global state as it was.

    Away from the command line, workers are inline unless the user chose others, so that a
    notebook's or script's run repeats exactly and starts no processes.
    """
    request = read_request(parse_overrides(overrides), config_dir)
    if request.is_sweep and not command_line:
        raise Refusal("This recipe is a sweep, and rlrun.train makes one run. Use `rlrun -m`.")
    hydra = checked_hydra_node(request)
    return replace(compose_request(request, command_line=command_line), hydra=hydra)


def compose_request(
    request: Request, *, command_line: bool, job_num: int = 0, own_code: bool = True
) -> RunConfig:
    """Without `own_code`, none of the user's modules is imported to check their keys."""
    parts, _ = composition(request, command_line=command_line, job_num=job_num, own_code=own_code)
    return RunConfig(**vars(parts))
