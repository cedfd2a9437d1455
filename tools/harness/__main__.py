"""python -m tools.harness [PATTERN]: checks the tiles whose names hold PATTERN, which may have wildcards."""

import sys
import time

from tilewright.support.errors import InputError
from tools.engine import verdicts

from . import Batch, batches, final


def _examine(batch: Batch) -> None:
    batch.check()
    final.inspect(batch)


def main(patterns: list[str]) -> str | None:
    """What went wrong, if anything. A tile that cannot run here is no fault, unless none can."""
    ways = set()
    for batch in batches(f"*{'*'.join(patterns)}*"):
        start, found = time.perf_counter(), batch.judge(_examine)
        passed, seconds = sum(each.passed for each in found.values()), time.perf_counter() - start
        totals = f"{batch.name}: {passed} of {len(found)} tiles passed, {seconds:.1f} s"
        print(totals, *verdicts.complaints(batch.target.library_name, found), sep="\n", flush=True)
        ways |= {each.how for each in found.values()}
    if verdicts.FAILED in ways:
        return "not every tile passed"
    return None if ways - {verdicts.NOT_RUN} else "no tile was run"


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except InputError as error:
        sys.exit(f"error: {error}")
