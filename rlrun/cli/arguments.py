"""Command-line flags, whose errors are refusals like any other."""

import argparse
from typing import NoReturn

from rlrun.core.errors import Refusal


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: --"):
            message += ". Keys are written KEY=VALUE, with no dashes"
        raise Refusal(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def training_parser() -> Parser:
    """The flags keep the names that Hydra gives them."""
    parser = Parser(prog="rlrun", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--run", "-r", action="store_true")
    parser.add_argument("--skip-refused", action="store_true")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    parser.add_argument("--package", "-p")
    parser.add_argument("--resolve", action="store_true")  # what --cfg job shows always is
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--shell-completion", "-sc", action="store_true")
    return parser
