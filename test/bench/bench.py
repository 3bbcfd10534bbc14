"""Usage: [WITH=COLUMN,...] [ROUNDS=MOST] bench.py [PART]...   docs/performance.md explains each.

WITH and ROUNDS make a quick run, whose results are only printed.
"""
import contextlib
import functools
import json
import sys
import time

import batches
import capture
import chart
import columns
import emitters
import everyday
import tasks
from backlogs import backlogs
from console import console
from databases import databases
from decoding import decoding
from endpoints import endpoints, endpoints_apart, endpoints_plain
from flows import flows
from junction import junction
from latency import latency, latency_x10
from operating import skip
from ordered import ordered, ordered_x10
from rounds import MOST_ROUNDS
from routing import matcher, router_scale
from sandbox import ROOT
from schedules import schedules
from slow_filter import slow_filter
from sources import sources
from steady import bystanders, steady
from strain import blocked_key, held_snapshot, long_history
from systems import start_cluster
from workers import go_worker, node_worker, python_worker

OUT = ROOT / "build/bench"


def given_a_server(part):
    @functools.wraps(part)
    def run():
        with contextlib.closing(start_cluster()) as cluster:
            yield from part(cluster)

    return run


def hard_tasks(cluster):
    yield from tasks.measure(cluster)


# In the chart's order. A name with x10 is its part at ten times the clients or groups.
PARTS = {
    part.__name__: part
    for part in [
        *(everyday.singly, everyday.polling, everyday.mixed_keys, steady, bystanders),
        *(batches.fan_out, batches.fan_out_together, batches.fan_out_1000, batches.fan_out_text, batches.fan_out_text_100),
        *(batches.one_group, batches.many_groups, latency, ordered),
        *(everyday.singly_x10, everyday.mixed_keys_x10, everyday.mixed_keys_x10_groups),
        *(batches.fan_out_x10, batches.fan_out_1000_x10, batches.fan_out_text_x10, latency_x10, ordered_x10),
        *(emitters.into_kafka, emitters.into_jetstream, emitters.into_redis, emitters.into_webhooks),
        *(capture.captured_writes, capture.backfill, capture.table_into_kafka),
        *(endpoints, endpoints_apart, endpoints_plain, schedules, matcher, databases),
        *map(given_a_server, [decoding, router_scale, sources, held_snapshot, long_history, blocked_key, backlogs]),
        *map(given_a_server, [hard_tasks, junction, slow_filter, flows, skip, node_worker, go_worker, python_worker, console]),
    ]
}


def describe(result):
    medians = ", ".join(f"{name} {value:,.{0 if value >= 100 else 2}f}" for name, value in result["medians"].items())
    ratios = "; ".join(f"{pair} {ratio:.2f}" for pair, ratio in result.get("ratios", {}).items())
    return f"{result['work']}\n    {result['unit']}: {medians}" + (f"\n    {ratios}" if ratios else "")


def run_part(name):
    began, results = time.monotonic(), []
    for result in PARTS[name]():
        print(describe(result), flush=True)
        results.append(result)
    print(f"({name} took {time.monotonic() - began:.0f} s)\n", flush=True)
    return results


def draw_chart():
    paths = [OUT / f"{name}.json" for name in PARTS]
    saved = [result for path in paths if path.exists() for result in json.loads(path.read_text())]
    (OUT / "performance.svg").write_text(chart.draw([result for result in saved if result.get("chart")]))


def main(names):
    if unknown := set(names) - set(PARTS):
        sys.exit(f"No benchmark is called {unknown.pop()}. There are: {' '.join(PARTS)}")
    columns.check_choice()
    OUT.mkdir(parents=True, exist_ok=True)
    for name in names or PARTS:
        results = run_part(name)
        if not (columns.CHOSEN or MOST_ROUNDS):
            (OUT / f"{name}.json").write_text(json.dumps(results))
            draw_chart()


if __name__ == "__main__":
    main(sys.argv[1:])
