#!/usr/bin/env python3
"""Makes up a day of 30 Deployments under a pod autoscaler, and backtests each policy on it."""

import argparse
import json
import math
import random
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

MIDNIGHT = datetime(2026, 1, 5, tzinfo=UTC)
MINUTES = 24 * 60
# GiB for each core, and the hourly price of a core: those of AWS's c5, m5 and r5.
FAMILIES = {"c": (2, 0.0425), "m": (4, 0.048), "r": (8, 0.063)}
SIZES = (4, 8, 16, 32)
SAVINGS = (Path(__file__).parent.parent / "config" / "savings.yaml").read_text()
POLICIES = {
    "no-pinner": "policy: {unschedulable_pods: {pod_pinner: {enabled: false}}}",
    "defaults": "",
    "compaction": "policy: {node_downscaler: {evictor: {enabled: true}}}",
    "savings": SAVINGS,
    "savings-30m": SAVINGS.replace("eviction_cost: 4m", "eviction_cost: 30m"),
}


class Service(NamedTuple):
    name: str
    millicores: int
    mib: int
    peak: int
    busiest_minute: float


def make_service(rng: random.Random, index: int, scale: int) -> Service:
    millicores = rng.choice([100, 250, 250, 500, 500, 1000, 2000])
    mib = millicores * rng.choice([1, 2, 4, 4, 8])
    peak = rng.randint(3, 25) * scale
    return Service(f"service-{index}", millicores, mib, peak, rng.gauss(13 * 60, 60))


def replicas(rng: random.Random, service: Service, minute: float) -> int:
    daylight = (1 + math.cos(math.tau * (minute - service.busiest_minute) / MINUTES)) / 2
    return max(2, round(service.peak * (1 + 2 * daylight) / 3 * rng.gauss(1, 0.05)))


def history(rng: random.Random, services: list[Service]) -> str:
    rows = []
    for service in services:
        rollout = rng.uniform(8 * 60, 18 * 60) if rng.random() < 0.15 else math.inf
        minute = 0
        while minute < MINUTES:
            revision = 1 if minute < rollout else 2
            rows.append((minute, service.name, replicas(rng, service, minute), revision))
            minute += rng.randint(10, 30)
    rows.append((MINUTES, *rows[-1][1:]))
    lines = ["time,workload,replicas,revision"]
    for minute, name, count, revision in sorted(rows):
        time = MIDNIGHT + timedelta(minutes=minute)
        lines.append(f"{time.isoformat()},{name},{count},{revision}")
    return "\n".join(lines)


def manifests(service: Service) -> list[dict[str, object]]:
    labels = {"app": service.name}
    common = {"metadata": {"name": service.name}}
    selector = {"selector": {"matchLabels": labels}}
    requests = {"cpu": f"{service.millicores}m", "memory": f"{service.mib}Mi"}
    container = {"name": "main", "image": "main", "resources": {"requests": requests}}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    deployment = {**selector, "template": template}
    budget = {**selector, "maxUnavailable": "25%"}
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", **common, "spec": deployment},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", **common, "spec": budget},
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of plimsoll")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the replicas")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    services = [make_service(rng, index, options.scale) for index in range(30)]

    command = [str(options.binary.resolve()), "backtest", "-f", "app.json", "--history=day.csv"]
    prices = {}
    for family, (gib, price) in FAMILIES.items():
        for cores in SIZES:
            # The kubelet keeps some of each machine for itself.
            room = f"cpu={cores * 990 - 50}m,memory={cores * gib * 980 - 500}Mi"
            command.append(f"--group={family}{cores}:{room}")
            prices[f"{family}{cores}"] = round(cores * price, 4)
    items = [item for service in services for item in manifests(service)]
    files = {
        "app.json": json.dumps({"apiVersion": "v1", "kind": "List", "items": items}),
        "day.csv": history(rng, services),
    }
    for name, policy in POLICIES.items():
        files[name] = f"prices: {json.dumps({'machines': prices})}\n{policy}"
        command.append(f"--config={name}")
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        raise SystemExit(subprocess.run(command, cwd=folder, check=False).returncode)


if __name__ == "__main__":
    main()
