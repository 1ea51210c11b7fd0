"""Times contenders in turns, so that a noisy machine slows them alike."""

import importlib.util
import statistics
import time

import jax

ROUNDS = 15
TURN_SECONDS = 0.04
# A contender that takes longer than this for one call gets only three turns.
SLOW_SECONDS = 1.0


def installed(package):
    return importlib.util.find_spec(package) is not None


def _turn(step, calls):
    start = time.perf_counter()
    for _ in range(calls):
        result = step()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / calls


def race(steps):
    """The median seconds a call, for a dict of functions that take no arguments."""
    for step in steps.values():
        _turn(step, 2)
    guess = {name: _turn(step, 1) for name, step in steps.items()}
    times = {name: [] for name in steps}
    for turn in range(ROUNDS):
        for name, step in steps.items():
            if turn < 3 or guess[name] < SLOW_SECONDS:
                calls = max(1, int(TURN_SECONDS / guess[name]))
                if calls > 1:
                    # Untimed, while the last contender's threads stop spinning.
                    _turn(step, calls // 2)
                times[name].append(_turn(step, calls))
    return {name: statistics.median(values) for name, values in times.items()}


def carrying(function, state, *arguments):
    """A step that feeds `function` its own last result, as a training loop does."""

    def step():
        nonlocal state
        state = function(state, *arguments)
        return state

    return step


def duration(seconds):
    for unit, scale in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= scale or unit == "µs":
            value = seconds / scale
            return f"{value:.{1 if value < 10 else 0}f} {unit}"


def table(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def against(times, ours, peer):
    """Our time, and in brackets how many times as fast as the peer that is."""
    speed = f" ({speedup(times[peer] / times[ours])})" if peer in times else ""
    return duration(times[ours]) + speed


def speedup(ratio):
    return f"{ratio:.{2 if ratio < 1 else 1 if ratio < 10 else 0}f}×"


def versus(name, size, step, others):
    times = race({"ours": step} | others)
    best = min(others, key=times.get, default=None)
    peer = f"{best}, {duration(times[best])}" if best else "-"
    row(name, f"{size:,}", peer, against(times, "ours", best))
