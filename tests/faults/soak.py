"""Play many seeded histories of the real service under faults, or replay one step by step."""

import argparse
import gc
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

from tests.faults.simulation.databases import Scratch, folder_in_memory
from tests.faults.simulation.playing import Failure, play, play_with_each_crash

_CHUNK = 50
_EXHAUSTIVE_EVERY = 500


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.soak", description=__doc__)
    parser.add_argument("--histories", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--replay", type=int, metavar="SEED")
    parser.add_argument("--crash-at", type=int, metavar="BOUNDARY", help="with --replay")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.histories)
    with folder_in_memory() as folder:
        if options.replay is None:
            _soak(folder, seeds, options.processes)
        else:
            _replay(folder, options.replay, options.crash_at)


def _soak(folder, seeds, processes):
    counts, failed = Counter(), 0
    chunks = [seeds[first : first + _CHUNK] for first in range(0, len(seeds), _CHUNK)]
    with ProcessPoolExecutor(processes) as pool:
        for more, failures in pool.map(partial(_play_all, folder), chunks):
            counts += more
            failed += len(failures)
            print(*failures, f"{counts['histories']:,} histories passed", sep="\n", flush=True)
    for total, part in (("crashes", "crash: "), ("faults", "fault: ")):
        counts[total] = sum(count for name, count in counts.items() if name.startswith(part))
    for name, count in sorted(counts.items()):
        print(f"{round(count):>12,} {name}")
    print(f"{failed:>12,} failed")
    sys.exit(1 if failed else 0)


def _play_all(folder, seeds):
    counts, failures, began = Counter(), [], time.process_time()
    scratch = _scratch(folder)
    for seed in seeds:
        try:
            counts += play(scratch, seed).counts
            for fate in () if seed % _EXHAUSTIVE_EVERY else play_with_each_crash(scratch, seed):
                counts += fate.counts
        except Failure as failure:
            failures.append(str(failure))
    counts["CPU seconds"] = time.process_time() - began
    return counts, failures


@cache
def _scratch(folder):
    """One for each process."""
    scratch = Scratch(folder)
    gc.freeze()
    return scratch


def _replay(folder, seed, crash_at):
    try:
        _show(play(_scratch(folder), seed, crash_at).trace)
    except Failure as failure:
        _show(failure.trace)
        raise


def _show(trace):
    for elapsed, *words in trace:
        print(f"{elapsed / 1000:>9.0f}s", *words, flush=True)


if __name__ == "__main__":
    main()
