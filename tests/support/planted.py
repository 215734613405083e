"""A quiz, an agent that does what its skills say, and a script that plants skills as the miner."""

import random
import re

from envrig import TEXT_TOOL, Action, Environment, Observation, Task, Verdict
from envrig.testing import play_every_role

SOUND = "Take the left door", "Any door has to be opened.", "Open the left one."
HARMFUL = "Be bold", "A choice looks too easy.", "Always kick first."
PARAPHRASES = [
    ("Knock first", "Before opening anything.", "Knock, and only then go on."),
    ("Announce yourself", "You stand at an entrance.", "Let people know that you are there by a knock."),
    ("Manners", "Entering a room.", "A polite knock should come before entry."),
    ("Do not barge in", "Somebody may be inside.", "Give one knock ahead of any attempt."),
]


class Doors(Environment):
    """The left door wins, unless it was kicked."""

    def tasks(self):
        return [Task(f"door-{n}", f"get into room {100 + n}", "train" if n < 20 else "test") for n in range(32)]

    def tools(self):
        return [TEXT_TOOL]

    def reset(self, task_id, seed=0):
        self.done, self.code = [], 7000 + 13 * int(task_id[5:])
        return self.step(Action.do("look"))

    def step(self, action):
        self.done.append(str(action))
        return Observation("Two doors.", ["knock", "kick", "open left", "open right"], done="open" in str(action))

    def verdict(self):
        won = self.done[-1] == "open left" and "kick" not in self.done
        return Verdict.of(won, feedback="" if won else f"The room's code was {self.code}.")


def agent(env, skills):
    advice = " ".join(skill.content for skill in skills).lower()
    rng = random.Random(f"{env.seed} {advice}")
    env.report_tokens(100 + len(advice))
    if "kick" in advice:
        env.step("kick")
    env.step("open left" if rng.random() < 0.4 + 0.5 * ("the left one" in advice) else "open right")


def lesson(title, when, content):
    return f"<lesson><title>{title}</title><when>{when}</when><content>{content}</content></lesson>"


def miner(body):
    """Plants the skills above, and one with an answer. As the curator it merges what is about knocking."""
    system, question = body["messages"][0]["content"], body["messages"][-1]["content"]
    if "<merge>" in system:
        knocking = re.findall(r"^(\d+)\. .*knock", body["messages"][1]["content"], re.MULTILINE | re.IGNORECASE)
        return f"<merge>{', '.join(knocking)}</merge>"
    if "<lesson>" in system:
        number, code = int(re.search(r"room 1(\d\d)", question)[1]), re.search(r"code was (\d+)", question)
        told = lesson("The code", "A room has one.", f"Remember {code[1]}.") if code else ""
        return lesson(*(SOUND, HARMFUL)[number % 2]) + lesson(*PARAPHRASES[number % 4]) + told
    if "new instruction" in question:
        return "```\nOpen the left one.\n```"
    return play_every_role(body)
