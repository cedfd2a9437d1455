"""The `tilewright` command.

Each command is a module of this package with `add_arguments(parser)` and `run(arguments)`. Only the one that
is asked for is imported. If the next word is among its `subcommands()`, `add_subcommand(parser, word)` gives
the arguments instead, and returns what to run.
"""

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path
from typing import NoReturn

from tilewright.support import files
from tilewright.support.errors import InputError

COMMANDS: dict[str, str] = {
    "run": "compile an MLIR function and call it",
    "compile": "compile MLIR functions to an object file and a C header",
    "tiles": "list the library's tiles",
    "explain": "say which tile and strategy a matmul or another operation gets, and why",
    "tune": "find the fastest tiles and blocks on this machine, for later calls",
    "bench": "compare speed with the installed peers",
    "export": "write a C library, a back end for ggml, or bitcode for another compiler",
    "link": "compile an LLVM module that calls the entry points",
    "sparse": "compile a kernel for one sparse matrix",
}
# By optional package, the extra that installs it.
_EXTRAS = {
    "elftools": "et-soc1",
    "gguf": "gguf",
    "iree": "iree",
    "llama_cpp": "ggml",
    "matplotlib": "plot",
    "onnx": "peers",
    "onnxruntime": "peers",
    "torch": "peers",
    "transformers": "models",
    "tvm": "tvm",
    "unicorn": "et-soc1",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def _attach_feature_values(words: Sequence[str]) -> list[str]:
    """Join `--features` to a value such as `-fma`, which argparse would take for an option."""
    joined: list[str] = []
    for word in words:
        if joined[-1:] == ["--features"] and not word.startswith("--"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _import_for_good(command: str) -> None:
    """What the imports make lasts until exit. Searching it for garbage is a tenth of a compile's time."""
    gc.disable()
    try:
        importlib.import_module(f".{command}", __name__)
        gc.freeze()
    finally:
        gc.enable()


def _reports_aside(arguments: argparse.Namespace) -> AbstractContextManager[object]:
    """Keeps what a command prints out of a file that it writes to standard output."""
    paths = (value for value in vars(arguments).values() if isinstance(value, Path))
    is_taken = any(files.descriptor_named(path) == files.STANDARD_OUTPUT for path in paths)
    return redirect_stdout(sys.stderr if is_taken else sys.stdout)


def _dispatch(words: Sequence[str]) -> int:
    parser = _Parser("tilewright", description="Compile and run matmul microkernels.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in words[:1]:
            module = importlib.import_module(f".{name}", __name__)
            if words[1:] and words[1] in getattr(module, "subcommands", tuple)():
                nested = command.add_subparsers().add_parser(words[1], allow_abbrev=False)
                nested.set_defaults(run_command=module.add_subcommand(nested, words[1]))
            else:
                module.add_arguments(command)
                command.set_defaults(run_command=module.run)
    arguments = parser.parse_args(_attach_feature_values(words))
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return 2
    with _reports_aside(arguments):
        status = arguments.run_command(arguments) or 0
    sys.stdout.flush()
    return status


def main(words: Sequence[str] | None = None) -> int:
    try:
        if words is None:
            words = sys.argv[1:]
            if words and words[0] in COMMANDS:
                _import_for_good(words[0])
        return _dispatch(words)
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python must not flush to it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("tilewright: interrupted", file=sys.stderr)
        return 130
    except InputError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package not in _EXTRAS:
            raise
        message = f"this needs {package}; in the checkout, run pip install '.[{_EXTRAS[package]}]'"
    except MemoryError as error:
        message = f"out of memory. {error}".strip()
    print(f"tilewright: error: {message}", file=sys.stderr)
    return 1
