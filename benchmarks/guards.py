"""The memory of 1,000 open conversations under a guard, and the time of a guarded call.

Usage: python benchmarks/guards.py
"""

import statistics
import time

import psutil

import envrig

CONVERSATIONS, ORDERS = 1000, 5
RULE = envrig.Contract(use="require_before", args={"first": "^get_order", "then": "^cancel_order"})


def main() -> None:
    guards = [envrig.Guard(envrig.Wrapper(layers=[RULE])) for _ in range(CONVERSATIONS)]
    times, megabytes = [], 0.0
    for order in range(ORDERS):
        for tool in ("get_order", "cancel_order"):
            for guard in guards:
                started = time.perf_counter()
                answer = guard.call(tool, {"order_id": f"#W{order}"}, lambda name, args: "Done.")
                times.append(1000 * (time.perf_counter() - started))
                assert answer == "Done."
                if len(times) % 99 == 0:  # the sandbox's process is replaced now and then
                    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
                    megabytes = max(megabytes, sum(each.memory_info().rss for each in processes) / 1e6)
    print(f"{len(guards):,} conversations: {megabytes:.0f} MB at the peak, with Python and the sandbox")
    centiles = statistics.quantiles(times, n=100)
    print(f"a call: median {centiles[49]:.2f} ms, 99th centile {centiles[98]:.2f} ms")


if __name__ == "__main__":
    main()
