"""Time a 50-step ALFWorld episode on both engines, loading included, in one run.

Usage: python benchmarks/engines.py DATA [--games N]
"""

import argparse
import random
import statistics
import time

import envrig

STEPS = 50


def random_walk(env: envrig.Environment, task_id: str) -> list[envrig.Action]:
    rng = random.Random(task_id)
    observation, walk = env.reset(task_id), []
    for _ in range(STEPS):
        walk.append(envrig.Action.do(rng.choice(observation.actions or [])))
        observation = env.step(walk[-1])
    return walk


def cpu_seconds(env: envrig.Environment, task_id: str, walk: list[envrig.Action]) -> float:
    """The time to read the file, reset, play and grade. `env` must not have seen this game, or it is cached."""
    started = time.process_time()
    env.reset(task_id)
    for action in walk:
        env.step(action)
    env.verdict()
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder that alfworld-download filled")
    parser.add_argument("--games", type=int, default=20)
    arguments = parser.parse_args()

    walker = envrig.make("alfworld", data=arguments.data)
    warm_up, *tasks = random.Random(0).sample(walker.tasks(), arguments.games + 1)
    walks = {task.id: random_walk(walker, task.id) for task in tasks}
    means = {}
    for engine in ("native", "official"):
        env = envrig.make("alfworld", data=arguments.data, engine=engine)
        env.reset(warm_up.id)  # leaves imports and start-up out
        means[engine] = statistics.fmean(cpu_seconds(env, task_id, walk) for task_id, walk in walks.items())
        print(f"{engine}: {means[engine] * 1000:.1f} ms of CPU per episode, the mean of {len(walks)} games")
    print(f"native is {means['official'] / means['native']:.0f} times as fast")


if __name__ == "__main__":
    main()
