"""Judge fits, tests, intervals, limits and contours of random problems against a reference.

To look into one problem, pass its number to --only, or use tests.differential.problems.problem.
With --toys, toys are compared with a plain loop instead.
"""

import argparse
import signal
import sys
import time
from contextlib import contextmanager

from joblib import Parallel, delayed

from tests.differential import summary, toys
from tests.differential.calls import CALLS, Timeout, attempt_all
from tests.differential.judge import verdicts_on
from tests.differential.kinds import spectra
from tests.differential.problems import KINDS, numbers_of, problem

# When to give up on a call.
ALARM_SECONDS = 20


@contextmanager
def alarm():
    def ring(*_):
        raise Timeout(f"no answer in {ALARM_SECONDS} s")

    signal.signal(signal.SIGPROF, ring)
    signal.setitimer(signal.ITIMER_PROF, ALARM_SECONDS)  # in processor time
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def run(number):
    """The verdicts on a problem, and the seconds that the reference took."""
    drawn = problem(number)
    attempts = attempt_all(drawn, alarm)
    began = time.process_time()
    return verdicts_on(drawn, attempts), time.process_time() - began


def each(function, numbers, jobs, *arguments):
    parallel = Parallel(min(jobs, len(numbers)), return_as="generator_unordered")
    return parallel(delayed(function)(number, *arguments) for number in numbers)


def judge_problems(options):
    kinds = options.kind or KINDS
    if "spectra" in kinds:
        kinds = [*kinds, *spectra.MODELS]
    numbers = options.only or numbers_of(kinds, options.first, options.count or 1000)
    verdicts = []
    reference_seconds = 0
    for batch, seconds in each(run, numbers, options.jobs):
        verdicts += batch
        reference_seconds += seconds
        report(batch, is_full=bool(options.only))
    summary.print_table(verdicts, "call", CALLS)
    summary.print_table(verdicts, "kind", KINDS)
    summary.print_totals(verdicts)
    library_seconds = sum(verdict.seconds for verdict in verdicts)
    print(
        f"{len(numbers)} problems, each {library_seconds / len(numbers):.2f} s in the library and "
        f"{reference_seconds / len(numbers):.2f} s in the reference"
    )
    return summary.has_passed(verdicts)


def report(verdicts, is_full):
    if is_full:
        print(problem(verdicts[0].number))
    for verdict in verdicts:
        if summary.is_slow(verdict):
            print(f"slow: {verdict}", flush=True)
        elif is_full or summary.is_wrong(verdict) or summary.is_refused_detection(verdict):
            print(verdict, flush=True)


def compare_toys(options):
    kinds = options.kind or toys.KINDS
    size = options.count or len(kinds)
    numbers = options.only or numbers_of(kinds, options.first, size, toys.KINDS)
    comparisons = []
    for batch in each(toys.compare, numbers, options.jobs, options.loop):
        comparisons += batch
        print(*batch, sep="\n", flush=True)
    differing = toys.differing(comparisons)
    print(f"\n{len(differing)} of {len(comparisons)} comparisons differ", *differing, sep="\n")
    return not differing


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    add = parser.add_argument
    add("--first", type=int, default=0, help="number of the first problem")
    add("--count", type=positive, help="how many problems: 1000, or one of each kind of toys")
    add("--jobs", type=positive, default=2, help="how many processes")
    add("--only", type=int, nargs="+", help="just these problems, shown in full")
    add("--kind", nargs="+", help=f"of {['spectra', *KINDS]}, or for toys of {toys.KINDS}")
    add("--toys", action="store_true", help="compare toys with a plain loop")
    add("--loop", type=positive, default=toys.LOOP, help="how many toys each plain loop has")
    options = parser.parse_args()
    known = toys.KINDS if options.toys else ["spectra", *KINDS]
    if not set(options.kind or ()) <= set(known):
        parser.error(f"--kind must be among {known}")
    return options


def main():
    options = parse()
    has_passed = compare_toys(options) if options.toys else judge_problems(options)
    print("passed" if has_passed else "failed")
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
