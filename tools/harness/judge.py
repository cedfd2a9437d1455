"""Checks tiles for `scons test`, which sends their names to standard input and reads the verdicts."""

import json
import signal
import sys
from pathlib import Path

from tilewright.machine.target import Target
from tools.engine import verdicts
from tools.engine.verdicts import Verdict
from tools.spec.specs import Catalog

from . import machines
from .batch import batches_of


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    request = json.load(sys.stdin)
    machines.use(Catalog([Path(folder) for folder in request["specs"]]))
    found: dict[str, Verdict] = {}
    for batch in batches_of(Target(request["arch"], abi=request["abi"])):
        if tiles := [tile for tile in batch.tiles if tile.name in request["tiles"]]:
            found |= batch.only(tiles).judge()
    sys.stdout.buffer.write(verdicts.encoded(found))


if __name__ == "__main__":
    main()
