"""An environment of coin tosses, and an agent whose odds depend on the words of its skills."""

import random

from envrig import Environment, Observation, Task, Tool, Verdict


class Doors(Environment):
    """Each task is won by opening the left door."""

    def tasks(self):
        return [Task(f"door-{n}", f"open door number {n}", "train" if n < 60 else "test") for n in range(64)]

    def tools(self):
        return [Tool("do", "Type a command.", {"type": "object"})]

    def reset(self, task_id, seed=0):
        self.opened = None
        return Observation("Two doors.", ["knock", "kick", "open left", "open right"])

    def step(self, action):
        self.opened = str(action).partition("open ")[2] or None
        return Observation("So.", ["knock", "kick", "open left", "open right"], done=bool(self.opened))

    def verdict(self):
        return Verdict.of(self.opened == "left")


def agent(env, skills):
    advice = " ".join(skill.content for skill in skills)
    # Any change of the prompt changes a model's random draws, and so it does here.
    rng = random.Random(f"{env.seed} {advice}")
    for habit in ("knock", "kick"):
        if habit in advice:
            env.step(habit)
    odds = 0.5 + 0.3 * ("left" in advice) - 0.3 * ("right" in advice) + 0.2 * ("surely" in advice)
    env.step("open left" if rng.random() < odds else "open right")


def write_own_skills(folder, **contents):
    for name, content in contents.items():
        (folder / name / "scripts").mkdir(parents=True)
        (folder / name / "scripts" / "helper.sh").write_text("true\n")
        (folder / name / "SKILL.md").write_text(f"---\nname: {name}\ndescription: Open a door.\n---\n{content}\n")
    return folder
