"""What every suite does with its contenders: it refuses a wrong result, and counts each one's best way."""

from collections.abc import Mapping, Sequence

from tilewright.support.errors import InputError
from tilewright.support.timing import take_turns

from .work import Way


class WrongResultError(InputError):
    """It ends the run, since the speed of a wrong result means nothing."""


def require_right(is_right: object, contender: str, work: object) -> None:
    if not is_right:
        raise WrongResultError(f"{contender} gave a wrong result for {work}")


def best_times(ways: Mapping[str, Sequence[Way]], seconds: float, threaded: bool = False) -> dict[str, float]:
    """The seconds of each contender's fastest way. One that has no way is left out."""
    calls = {(name, number): way for name in ways for number, way in enumerate(ways[name])}
    times = take_turns(calls, seconds=seconds, threaded=threaded)
    return {name: min(time for (own, _), time in times.items() if own == name) for name, _ in times}
