"""Solves elastic waves with fused runs: plane waves, whose error is known, or the earthquake LOH.1."""

import argparse
import io
import platform
import sys
import traceback
from contextlib import nullcontext, redirect_stderr
from importlib.util import find_spec
from pathlib import Path

from tilewright.machine.host import thread_count

from .command import positive
from .ranks import Ranks


def _arguments(ranks: Ranks) -> argparse.Namespace:
    if not find_spec("matplotlib"):
        raise ValueError('the pictures need matplotlib: pip install ".[plot]"')
    from . import convergence, earthquake

    cases = {"plane-wave": convergence, "loh1": earthquake}
    choice = argparse.ArgumentParser("python -m examples.seismic", add_help=False)
    choice.add_argument("--case", choices=cases, default="plane-wave", help="each has options of its own")
    case = cases[choice.parse_known_args()[0].case]
    parser = argparse.ArgumentParser(
        choice.prog,
        description=__doc__,
        parents=[choice],
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    threads = max(1, thread_count() // ranks.gather(platform.node()).count(platform.node()))
    add = parser.add_argument
    add("--runs", type=positive(int), help="fused simulations")
    add("--dtype", choices=("float32", "float64"), default="float32", help="of the state and the arithmetic")
    add("--time", type=positive(float), help="to simulate")
    add("--threads", type=positive(int), default=threads, help="of each rank")
    add("--output", type=Path, default=Path("build/seismic"), help="the folder for the plots")
    case.add_options(parser)
    parser.set_defaults(run=case.run)
    return parser.parse_args()


def main() -> None:
    ranks = Ranks.launched()
    if ranks.rank:
        sys.stdout = io.StringIO()
    try:
        # Every rank finds the same fault in the arguments, and one says so.
        with redirect_stderr(io.StringIO()) if ranks.rank else nullcontext():
            arguments = _arguments(ranks)
        arguments.run(arguments, ranks)
    except KeyboardInterrupt:
        ranks.exit(130)
    except (OSError, MemoryError, ValueError) as problem:
        print(f"error: {problem}", file=sys.stderr, flush=True)
        ranks.exit(1)
    except Exception:
        traceback.print_exc()
        ranks.exit(1)


if __name__ == "__main__":
    main()
