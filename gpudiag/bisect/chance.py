"""How many runs tell a cause from chance."""

import math

ODDS_NEEDED = 100  # so that chance gives them at most once in 100, however long one goes on
_MISS = 0.03  # how often a setup that can fail may be taken for sound


def repeats(failures: int, runs: int) -> int:
    """Return the successes in a row after which a setup counts as sound."""
    if failures == runs:
        return 1
    return max(2, math.ceil(math.log(_MISS) / math.log(1 - failures / (runs + 1))))


def odds(failures: int, pairs: int) -> float:
    """Return the odds for a cause, after so many failures with it, and none without, in `pairs`.

    That is the likelihood if the cause makes it fail (always, or else at a rate that is uniform),
    over the greatest likelihood that one rate for both sides gives. Such a ratio stays valid
    when the runs are stopped as soon as it is large: see Wasserman, Ramdas and Balakrishnan,
    "Universal inference", 2020.
    """
    at_some_rate = 1 / ((pairs + 1) * math.comb(pairs, failures))
    with_a_cause = ((failures == pairs) + at_some_rate) / 2
    rate = failures / (2 * pairs)
    return with_a_cause / (rate**failures * (1 - rate) ** (2 * pairs - failures))
