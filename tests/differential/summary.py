"""Tables of verdicts, and whether a run has passed."""

from tests.differential.calls import REFUSED, RIGHT, WRONG

# The longest that a user should wait for one call.
SLOW_SECONDS = 5
# A source above this TS is detected at about 5 sigma.
DETECTED_TS = 25
# The share of calls that may be wrong, and by how much in the cost for a detected source.
WRONG_SHARE = 0.003
LARGEST_ERROR = 1


def is_slow(verdict):
    return verdict.seconds > SLOW_SECONDS


def is_wrong(verdict):
    return verdict.outcome == WRONG


def is_grave(verdict):
    is_small = verdict.size <= LARGEST_ERROR
    return is_wrong(verdict) and verdict.source_ts > DETECTED_TS and not is_small


def is_refused_detection(verdict):
    return verdict.outcome == REFUSED and verdict.source_ts > DETECTED_TS


def has_passed(verdicts):
    is_rarely_wrong = sum(map(is_wrong, verdicts)) <= WRONG_SHARE * len(verdicts)
    return is_rarely_wrong and not any(is_grave(v) or is_slow(v) for v in verdicts)


def print_table(verdicts, field, labels):
    row = "{:<20}{:>7}{:>9}{:>21}{:>7}{:>7}{:>9}".format
    refusals = f"refused above TS {DETECTED_TS}"
    print(f"\n{row(field, 'right', 'refused', refusals, 'wrong', 'grave', 'slowest')}")
    for label in labels:
        if own := [verdict for verdict in verdicts if getattr(verdict, field) == label]:
            print(row(label, *cells(own)))


def cells(verdicts):
    outcomes = [verdict.outcome for verdict in verdicts]
    return (
        outcomes.count(RIGHT),
        outcomes.count(REFUSED),
        sum(map(is_refused_detection, verdicts)),
        outcomes.count(WRONG),
        sum(map(is_grave, verdicts)),
        f"{max(verdict.seconds for verdict in verdicts):.1f} s",
    )


def print_totals(verdicts):
    wrong = sum(map(is_wrong, verdicts))
    print(f"\n{wrong} of {len(verdicts)} calls wrong: {wrong / len(verdicts):.2%}", end="")
    print(f", and {WRONG_SHARE:.1%} may be")
    grave = sum(map(is_grave, verdicts))
    print(f"{grave} grave: by more than {LARGEST_ERROR} in the cost, above TS {DETECTED_TS}")
    print(f"{sum(map(is_slow, verdicts))} over {SLOW_SECONDS} s")
