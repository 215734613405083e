"""A short task that is seldom won by chance: six choices in a row, and any wrong one spoils the parcel."""

import envrig

THINGS = """lamp book vase clock hat kettle drum mirror scarf radio camera teapot violin pillow candle helmet jacket
wallet basket blanket bottle brush chair coat comb cup doll fan flag flute glove hammer key kite knife map mask mug pen
phone plate ring rope shirt shoe spoon towel watch"""
# What the agent is told, the command that leads on, and those that do not.
STEPS = [
    ("The box is empty.", "pack", ["drop", "eat", "hide", "lend", "sell"]),
    ("The box is full.", "tape", ["burn", "cut", "kick", "shake", "wash"]),
    ("The box is shut.", "stamp", ["bend", "crush", "fold", "spin", "tear"]),
    ("The box has no name on it.", "label", ["bite", "melt", "roll", "soak", "split"]),
    ("The box may be too heavy.", "weigh", ["break", "chew", "freeze", "scratch", "squash"]),
    ("The box is ready.", "post", ["bury", "keep", "lose", "paint", "throw"]),
]


class PostOffice(envrig.Environment):
    """Each task has a thing of its own, so the held-out ones were never trained on."""

    def __init__(self, choices: int = len(STEPS)) -> None:
        self.steps = [*STEPS[:-1][: choices - 1], STEPS[-1]]

    def tasks(self) -> list[envrig.Task]:
        return [
            envrig.Task(thing, f"Mail the {thing}.", "test" if at % 2 else "train")
            for at, thing in enumerate(THINGS.split())
        ]

    def tools(self) -> list[envrig.Tool]:
        return [envrig.TEXT_TOOL]

    def reset(self, task_id: str, seed: int = 0) -> envrig.Observation:
        self.done = 0
        return self._next_choice()

    def step(self, action: envrig.Action) -> envrig.Observation:
        if str(action) != self.steps[self.done][1]:
            return envrig.Observation("The parcel is spoilt.", done=True)
        self.done += 1
        if self.done == len(self.steps):
            return envrig.Observation("It is on its way.", done=True)
        return self._next_choice()

    def verdict(self) -> envrig.Verdict:
        return envrig.Verdict.of(self.done == len(self.steps))

    def _next_choice(self) -> envrig.Observation:
        text, right, wrong = self.steps[self.done]
        return envrig.Observation(text, sorted([right, *wrong]))
