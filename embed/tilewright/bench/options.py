"""Options that several suites share."""

import argparse
from collections.abc import Collection, Sequence
from pathlib import Path

from tilewright.machine.host import MOST_THREADS
from tilewright.support.errors import InputError


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, default=1, metavar="N", help="of every contender (default: 1)")


def threads(arguments: argparse.Namespace, most: int = MOST_THREADS) -> int:
    if not 1 <= arguments.threads <= most:
        raise InputError(f"--threads {arguments.threads}: use 1 to {most}")
    return int(arguments.threads)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results")


def chosen_peers(names: Sequence[str] | None, installed: Collection[str]) -> list[str]:
    """Those that `--peer` names in any letter case, or else all, in the order of `installed`."""
    known, advice = {name.lower() for name in installed}, "the `peers` extra installs them"
    if not installed:
        raise InputError(f"no peer is installed; {advice}")
    for name in names or ():
        if name.lower() not in known:
            raise InputError(f"--peer {name}: the installed peers are {', '.join(installed)}; {advice}")
    wanted = {name.lower() for name in names or installed}
    return [name for name in installed if name.lower() in wanted]
