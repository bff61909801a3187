"""Command-line flags, whose errors are refusals like any other."""

import argparse
from pathlib import Path
from typing import NoReturn

from rlrun.config.overrides import quoted, typed_path
from rlrun.core.errors import Refusal

INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: --"):
            message += ". Keys are written KEY=VALUE, with no dashes"
        raise Refusal(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def add_config_arguments(parser: Parser) -> Parser:
    """The flags keep the names that Hydra gives them."""
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="as for a run")
    parser.add_argument("--config-dir", "-cd", metavar="DIR", help="your own options")
    parser.add_argument("--config-path", "-cp", metavar="DIR", help="the same, with a config.yaml")
    parser.add_argument("--config-name", "-cn", metavar="NAME", help="a recipe to start from")
    return parser


def config_arguments(flags: argparse.Namespace) -> tuple[list[str], Path | None]:
    """The overrides and the config folder that the flags amount to."""
    if flags.config_dir and flags.config_path:
        raise Refusal("Give --config-dir or --config-path. More folders go in hydra.searchpath.")
    given = flags.config_dir or flags.config_path
    folder = typed_path(given).absolute() if given else None
    name = flags.config_name or "config"
    is_named = flags.config_path or flags.config_name
    has_own = is_named and folder and any(folder.glob("config.y*ml"))
    if name in ("config", "config.yaml") and not has_own:
        return flags.overrides, folder
    return [f"hydra.job.config_name={quoted(name)}", *flags.overrides], folder


def training_parser() -> Parser:
    parser = add_config_arguments(Parser(prog="rlrun", add_help=False, allow_abbrev=False))
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--run", "-r", action="store_true")
    parser.add_argument("--skip-refused", action="store_true")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    parser.add_argument("--info", "-i", choices=INFO, nargs="?", const="all")
    parser.add_argument("--package", "-p")
    parser.add_argument("--resolve", action="store_true")  # what --cfg job shows always is
    parser.add_argument("--shell-completion", "-sc", action="store_true")
    return parser
