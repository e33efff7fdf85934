#!/usr/bin/env python3
"""Makes up two weeks of replica counts, and backtests the second with and without the forecast."""

import argparse
import json
import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from day import MIDNIGHT, Service, manifests

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
DAYS = 14
CORES = (4, 8, 16)
CORE_PRICE = 0.048
# The least cut in waiting and the most extra cost, in percent.
PATTERN_TARGET = (70.0, 2.0)
NO_PATTERN_COST_MAX = 0.5

# The seconds since the start, and the replicas from then on.
Steps = Iterator[tuple[float, int]]
Load = Callable[[random.Random, int], Steps]


def steady(rng: random.Random, size: int) -> Steps:
    """A pod autoscaler's noise, every few hours."""
    time = 0.0
    while time < DAYS * DAY:
        yield time, round(size * rng.gauss(1, 0.05))
        time += rng.uniform(2, 6) * HOUR


def office(wander: float, ramp_minutes: int = 1, days: int = DAYS) -> Load:
    """Three times the pods on workdays, from about 08:00 to about 18:00."""

    def load(rng: random.Random, size: int) -> Steps:
        night = size // 2
        yield 0, night
        for day in (day for day in range(days) if day % 7 < 5):
            start = day * DAY + 8 * HOUR + rng.uniform(-wander, wander)
            gain = size * rng.uniform(0.9, 1.1)
            for minute in range(ramp_minutes):
                yield start + minute * MINUTE, night + round(gain * (minute + 1) / ramp_minutes)
            yield day * DAY + rng.uniform(17.5, 18.5) * HOUR, night

    return load


def hourly(delay: float, spread: float) -> Load:
    """A batch of 10 to 20 minutes in each hour."""

    def load(rng: random.Random, size: int) -> Steps:
        minute, length = rng.randrange(5, 35), rng.uniform(10, 20) * MINUTE
        yield 0, 0
        for hour in range(DAYS * 24):
            start = hour * HOUR + minute * MINUTE + rng.uniform(0, delay)
            yield start, round(size * rng.uniform(1 - spread, 1 + spread))
            yield start + length, 0

    return load


def bursts(rng: random.Random, size: int) -> Steps:
    """As sharp as a batch, at random times, about eight times a day."""
    time = 0.0
    while time < DAYS * DAY:
        yield time, 0
        time += MINUTE + rng.expovariate(1 / (2.5 * HOUR))
        yield time, round(size * rng.uniform(0.5, 1.5))
        time += rng.uniform(10, 40) * MINUTE


def dice(rng: random.Random, size: int) -> Steps:
    """A random level on the stroke of every second hour, so that many rises seem to recur."""
    for hour in range(0, DAYS * 24, 2):
        yield hour * HOUR, round(size * rng.uniform(0.5, 1.5))


class Shape(NamedTuple):
    has_pattern: bool
    loads: tuple[Load, ...]


SHAPES = {
    "morning": Shape(True, (steady, office(30), office(30), office(30))),
    "wandering": Shape(True, (steady, office(10 * MINUTE), office(5 * MINUTE, ramp_minutes=8))),
    "hourly": Shape(True, (steady, steady, hourly(0, 0))),
    "both": Shape(True, (steady, steady, office(MINUTE), hourly(30, 0.15))),
    "bursts": Shape(False, (steady, bursts, bursts)),
    "dice": Shape(False, (steady, dice, dice)),
    "ceased": Shape(False, (steady, office(30, days=7), office(30, days=7))),
}


def write_inputs(folder: Path, shape: str, seed: int, scale: int) -> None:
    rng = random.Random(f"{shape} {seed}")
    items, rows = [], []
    for index, load in enumerate(SHAPES[shape].loads):
        millicores = rng.choice([1000, 1500, 2000, 3000])
        size = rng.randint(14, 22) * 1000 * scale // millicores
        service = Service(f"service-{index}", millicores, millicores * rng.choice([2, 3]), size, 0)
        items += manifests(service)
        steps = [step for step in load(rng, size) if step[0] < DAYS * DAY]
        rows += [(round(time), service.name, count) for time, count in steps]
        rows.append((DAYS * DAY + 1, service.name, steps[-1][1]))
    start = int(MIDNIGHT.timestamp())
    lines = [f"{start + time},{name},{count}" for time, name, count in sorted(rows)]
    (folder / "weeks.csv").write_text("\n".join(["time,workload,replicas", *lines]))
    (folder / "app.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    )
    prices = {"machines": {f"m{cores}": round(cores * CORE_PRICE, 4) for cores in CORES}}
    for name, enabled in (("without", False), ("with", True)):
        policy = {"forecast": {"enabled": enabled}}
        (folder / name).write_text(json.dumps({"prices": prices, "policy": policy}))


def compare(binary: Path, folder: Path, flags: list[str]) -> tuple[float, float]:
    """By how many percent the forecast cuts the waiting, and raises the cost."""
    command = [str(binary), "backtest", "-f", "app.json", "--history=weeks.csv", "-o", "json"]
    command += [f"--warm-up={7 * 24}h", "--config=without", "--config=with"]
    # The kubelet keeps some of each machine for itself.
    command += [f"--group=m{n}:cpu={n * 990 - 50}m,memory={n * 4 * 980 - 500}Mi" for n in CORES]
    ran = subprocess.run(command + flags, cwd=folder, check=True, stdout=subprocess.PIPE)
    before, after = json.loads(ran.stdout)["policies"]
    waited = before["waiting_seconds"]
    cut = 100 * (1 - after["waiting_seconds"] / waited) if waited else 0.0
    return cut, 100 * (after["cost"] / before["cost"] - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to backtest.")
    parser.add_argument("binary", type=Path, help="a build of plimsoll")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--scale", type=int, default=1, help="multiplies the replicas")
    options, flags = parser.parse_known_args()
    print(f"{'SHAPE':<10} {'SEED':>4} {'WAITING':>8} {'COST':>7}  TARGET")
    misses = 0
    for shape in options.shapes:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                write_inputs(Path(folder), shape, seed, options.scale)
                cut, extra = compare(options.binary.resolve(), Path(folder), flags)
            if SHAPES[shape].has_pattern:
                is_met = cut >= PATTERN_TARGET[0] and extra <= PATTERN_TARGET[1]
            else:
                is_met = extra <= NO_PATTERN_COST_MAX
            misses += not is_met
            verdict = "met" if is_met else "MISSED"
            print(f"{shape:<10} {seed:>4} {-cut:>+7.1f}% {extra:>+6.2f}%  {verdict}", flush=True)
    raise SystemExit(1 if misses else 0)


if __name__ == "__main__":
    main()
