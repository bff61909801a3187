"""Every command but training."""

import argparse
from collections.abc import Callable
from pathlib import Path

from rlrun.cli import finding
from rlrun.cli.arguments import Parser, add_config_arguments, config_arguments
from rlrun.config.compose import compose
from rlrun.config.composition import default_experiment
from rlrun.config.overrides import parse_overrides
from rlrun.core.errors import Refusal
from rlrun.system import endings
from rlrun.system.text import printable


def check(arguments: list[str]) -> int:
    description = "Test these parts, your own included, against known answers. It makes no run."
    parser = add_config_arguments(Parser(prog="rlrun check", description=description))
    overrides, config_dir = config_arguments(parser.parse_intermixed_args(arguments))
    config = compose(overrides, config_dir=config_dir)
    from rlrun.checks.check import check

    return endings.FINISHED if check(config) else endings.FAILED


def record(arguments: list[str]) -> int:
    description = "Save a policy's episodes as a local Minari dataset."
    given = _parse_run(
        "record",
        description,
        "data=ID, episodes=N, greedy=false, checkpoint=best, seed=N",
        arguments,
    )
    from rlrun.runs.record import record

    record(given.run, given.options)
    return endings.FINISHED


def resume(arguments: list[str]) -> int:
    given = _parse_run(
        "resume",
        "Continue a run or a sweep, in the same folder and the same MLflow run.",
        "such as total_steps=2e5; each one is applied or refused",
        arguments,
    )
    from rlrun.studies.location import find_sweep

    if folder := find_sweep(given.run):
        from rlrun.studies.resume import resume_sweep

        return resume_sweep(folder, given.options)
    from rlrun.runs.resume import go_on
    from rlrun.runs.run_folder import find
    from rlrun.runs.session import RunContext

    result = go_on(find(given.run), given.options, RunContext())
    return endings.stopped_status(result.signal) if result.signal else endings.FINISHED


def evaluate(arguments: list[str]) -> int:
    usage = (
        "episodes=N, greedy=false, epsilon=X, env.KEY=VALUE, opponents=[...], video=true, "
        "checkpoint=best, seed=N"
    )
    given = _parse_run("eval", "Evaluate a saved policy.", usage, arguments)
    from rlrun.runs.evaluate import evaluate

    evaluate(given.run, given.options)
    return endings.FINISHED


def export(arguments: list[str]) -> int:
    description = "Write policy.onnx into the run folder, and log an MLflow model."
    given = _parse_run("export", description, "checkpoint=best or checkpoint=STEP", arguments)
    from rlrun.config.command_options import command_options
    from rlrun.core.keys import Count
    from rlrun.training.keys import CheckpointChoice

    kinds = {"checkpoint": CheckpointChoice, "max_items": Count, "max_edges": Count}
    options = command_options("export", given.options, kinds)
    from rlrun.runs.export import export

    export(given.run, **options)
    return endings.FINISHED


def play(arguments: list[str]) -> int:
    description = "Play a game against a saved policy, on a turn-based env with Discrete actions."
    usage = "seat=AGENT, greedy=false, checkpoint=best, seed=N"
    given = _parse_run("play", description, usage, arguments)
    from rlrun.runs.play import play

    play(given.run, given.options)
    return endings.FINISHED


def report(arguments: list[str]) -> int:
    description = "Compare runs across seeds: a table and learning curves."
    parser = Parser(prog="rlrun report", description=description)
    usage = "an experiment's name, and metric=KEY, ignore=[KEY,...], scores=FILE, names=FILE"
    parser.add_argument("arguments", metavar="EXPERIMENT KEY=VALUE", nargs="*", help=usage)
    arguments = parser.parse_args(arguments).arguments
    # An experiment's name may hold an = too.
    options = [x for x in arguments if x.startswith(("metric=", "scores=", "names=", "ignore="))]
    experiment, *rest = [x for x in arguments if x not in options] or [default_experiment()]
    from rlrun.reports.report import report

    report(experiment.removeprefix("experiment="), [*options, *rest])
    return endings.FINISHED


def trust(arguments: list[str]) -> int:
    description = "Let every run and sweep under PATH import the code that it names."
    parser = Parser(prog="rlrun trust", description=description)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a folder, or any other RUN")
    paths = parser.parse_args(arguments).paths
    from rlrun.runs import run_folder, trust

    for path in paths:
        folder = Path(path).expanduser()
        signed = trust.trust(folder if path and folder.is_dir() else run_folder.find(path))
        # MLflow's artifacts are copies, which a run's id loads once its folder is gone.
        names = [file.name for file in signed if file.parent.name != "artifacts"]
        if not signed:
            raise Refusal(f"There is no run or sweep under {path}.")
        runs = names.count(run_folder.CONFIG)
        print(f"Trusted {runs} run(s) and {len(names) - runs} sweep(s) under {printable(path)}.")
        for line in trust.code_in_runs(signed):
            print(f"  {printable(line)}")
    return endings.FINISHED


def ui(arguments: list[str]) -> int:
    description = "Serve the MLflow UI for the store in use, on 127.0.0.1."
    parser = Parser(prog="rlrun ui", description=description)
    parser.add_argument("--port", metavar="N", type=int, default=5000, help="5000 by default")
    port = parser.parse_args(arguments).port
    if not 1 <= port <= 65535:
        raise Refusal(f"--port {port} is no port. Choose one from 1 to 65535.")
    from rlrun.tracking.ui import serve

    return serve(port)


COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "check": check,
    "record": record,
    "resume": resume,
    "eval": evaluate,
    "export": export,
    "play": play,
    "ls": finding.ls,
    "diff": finding.diff,
    "report": report,
    "trust": trust,
    "ui": ui,
}


def _parse_run(
    name: str, description: str, options: str, arguments: list[str]
) -> argparse.Namespace:
    parser = Parser(prog=f"rlrun {name}", description=description)
    parser.add_argument("run", metavar="RUN", help="a run's folder, MLflow id or name, or last")
    parser.add_argument("options", metavar="KEY=VALUE", nargs="*", default=[], help=options)
    given = parser.parse_args(arguments)
    parse_overrides(given.options)  # so that a malformed one is refused before torch is imported
    return given
