"""The `rlrun` command."""

import argparse
import importlib.metadata
import io
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from rlrun.cli.arguments import training_parser
from rlrun.cli.commands import COMMANDS
from rlrun.cli.showing import complete, print_config, print_help
from rlrun.config.compose import compose_request
from rlrun.config.hydra_settings import check_hydra_settings
from rlrun.config.overrides import parse_overrides, typed_path
from rlrun.config.request import read_request
from rlrun.config.tree import nearest
from rlrun.core import endings
from rlrun.core.errors import Refusal


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' text may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with endings.on_signals(endings.stop):
            if words and words[0] in COMMANDS:
                return COMMANDS[words[0]](words[1:])
            return _train(words)
    except endings.Stopped as stopped:
        return endings.stopped_status(stopped.number)
    except KeyboardInterrupt:
        return endings.stopped_status(signal.SIGINT)
    except Exception as error:
        endings.print_error(error)
        return endings.REFUSED if isinstance(error, Refusal) else endings.FAILED


def _train(words: list[str]) -> int:
    if words and words[0].isalpha() and (guess := nearest(words[0], COMMANDS, cutoff=0.7)):
        raise Refusal(f"There is no command '{words[0]}'. Did you mean rlrun {guess}?")
    flags = training_parser().parse_intermixed_args(words)
    config_dir = typed_path(flags.config_dir).absolute() if flags.config_dir else None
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
    if not (flags.cfg or flags.run) and (flags.multirun or _asks_for_sweep(flags, config_dir)):
        from rlrun.studies.sweep import sweep

        overrides = parse_overrides(flags.overrides, sweep=True)
        return sweep(overrides, config_dir, skip_refused=flags.skip_refused)
    if flags.multirun:
        raise Refusal("--cfg and --run take one job. Leave out -m, and give each key one value.")
    if flags.skip_refused:
        raise Refusal("--skip-refused belongs to a sweep. Add -m.")
    request = read_request(parse_overrides(flags.overrides), config_dir)
    check_hydra_settings(request)
    config = compose_request(request, command_line=True)
    if flags.cfg:
        print_config(config, request, flags.cfg, flags.package)
        return endings.FINISHED

    from rlrun.runs.train import run

    result = run(config)
    return endings.stopped_status(result.signal) if result.signal else endings.FINISHED


def _asks_for_sweep(flags: argparse.Namespace, config_dir: Path | None) -> bool:
    """Whether hydra.mode=MULTIRUN is typed or in a recipe."""
    try:
        return read_request(parse_overrides(flags.overrides, sweep=True), config_dir).is_sweep
    except Refusal:
        return False  # read as one run's, the words get their own verdict
