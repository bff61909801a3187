"""The `rlrun` command."""

import argparse
import importlib.metadata
import io
import itertools
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rlrun.cli.arguments import config_arguments, training_parser
from rlrun.cli.commands import COMMANDS
from rlrun.cli.showing import complete, print_config, print_help, print_info
from rlrun.config.compose import compose
from rlrun.config.overrides import parse_overrides
from rlrun.config.request import read_request
from rlrun.config.tree import nearest
from rlrun.core.errors import Refusal
from rlrun.core.imports import find_modules_in_working_directory
from rlrun.system import endings
from rlrun.system.secrets import redact_error
from rlrun.system.signals import on_signals
from rlrun.system.start_up import importing_libraries

_SWEEP_SOURCES = ("recipe", "hydra.mode", "hydra.searchpath", "hydra.job.config_name")


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' text may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with on_signals(endings.stop):
            if arguments and arguments[0] in COMMANDS:
                return COMMANDS[arguments[0]](arguments[1:])
            return _train(arguments)
    except endings.Stopped as stopped:
        return endings.stopped_status(stopped.number)
    except KeyboardInterrupt:
        return endings.stopped_status(signal.SIGINT)
    except Exception as error:
        redact_error(error)
        endings.print_error(error)
        return endings.REFUSED if isinstance(error, Refusal) else endings.FAILED


def _train(arguments: list[str]) -> int:
    if (
        arguments
        and arguments[0].isalpha()
        and (guess := nearest(arguments[0], COMMANDS, cutoff=0.7))
    ):
        raise Refusal(f"There is no command '{arguments[0]}'. Did you mean rlrun {guess}?")
    arguments = [  # argparse would take the override after a bare --info for its topic
        "--info=all" if argument in ("--info", "-i") and "=" in after else argument
        for argument, after in itertools.pairwise([*arguments, ""])
    ]
    find_modules_in_working_directory()  # for pkg:// and hydra_plugins
    flags = training_parser().parse_intermixed_args(arguments)
    flags.overrides, config_dir = config_arguments(flags)
    if flags.version:
        print(f"rlrun {importlib.metadata.version('rlrun')}")
    elif flags.help:
        print_help(config_dir)
    elif flags.shell_completion:
        complete(flags.overrides)
    else:
        return _compose_and_run(flags, config_dir)
    return endings.FINISHED


def _compose_and_run(flags: argparse.Namespace, config_dir: Path | None) -> int:
    if (flags.package or flags.resolve) and not flags.cfg:
        raise Refusal("--package and --resolve belong to --cfg. Add --cfg job.")
    if flags.cfg and flags.info:
        raise Refusal("Give --cfg or --info, not both.")
    is_one_job = flags.cfg or flags.info or flags.run
    if not is_one_job and (flags.multirun or _asks_for_sweep(flags, config_dir)):
        from rlrun.studies.sweep import sweep

        overrides = parse_overrides(flags.overrides, sweep=True)
        return sweep(overrides, config_dir, skip_refused=flags.skip_refused)
    if flags.multirun:
        raise Refusal("--cfg, --info and --run take one job. Leave out -m and its lists.")
    if flags.skip_refused:
        raise Refusal("--skip-refused belongs to a sweep. Add -m.")
    if flags.cfg or flags.info:
        request = read_request(parse_overrides(flags.overrides), config_dir)
        if flags.info:
            print_info(request, flags.info)
        else:
            print_config(request, flags.cfg, flags.package)
        return endings.FINISHED
    with importing_libraries():
        config = compose(flags.overrides + ["hydra.mode=RUN"] * flags.run, config_dir=config_dir)
        from rlrun.runs.train import run

    result = run(config)
    return endings.stopped_status(result.signal) if result.signal else endings.FINISHED


def _asks_for_sweep(flags: argparse.Namespace, config_dir: Path | None) -> bool:
    """Whether hydra.mode=MULTIRUN is typed or in a recipe."""
    readable = []  # the others get their verdict from the run or the sweep
    for line in flags.overrides:
        with suppress(Refusal):
            readable += parse_overrides([line], sweep=True)
    for overrides in (readable, [one for one in readable if one.key_or_group in _SWEEP_SOURCES]):
        with suppress(Refusal):
            return read_request(overrides, config_dir).is_sweep
    return False
