"""A small support desk. Replace it with your own environment, and try that with `envrig check desk:Desk`."""

import random
from typing import Literal, get_args

import envrig
from envrig import Action, Task, ToolError, Verdict, tool

Answer = Literal["refund", "replacement", "voucher", "nothing"]
POLICY = "Broken goods are replaced. Else clearance gets nothing, overdue returns a voucher, and the rest a refund."


class Desk(envrig.ToolEnvironment):
    instructions = f"Verify the customer first. {POLICY}"  # the agent's system prompt

    def tasks(self) -> list[Task]:
        # These name no split, so a hash of each id holds some out.
        return [Task(f"ticket-{n}", f"Handle the return of order {1000 + n}, by the policy.") for n in range(120)]

    def start(self, task: Task, seed: int) -> str:
        """Build the world from nothing: every rollout must start alike. Never point this at a live system."""
        rng, self.order = random.Random(task.id), 1000 + int(task.id.removeprefix("ticket-"))
        self.facts = [rng.choice(["intact"] * 3 + ["broken"]), rng.choice(["regular"] * 2 + ["clearance"])]
        self.facts.append(rng.choice(["punctual", "overdue"]))
        self.ledger: list[str] = []
        return f"A customer returns order {self.order}."

    # A tool's schema comes from its type hints and its docstring.
    @tool
    def look_up(self, order: int) -> str:
        """Show the facts of a return.

        Args:
            order: The order's number.
        """
        if order != self.order:
            raise ToolError(f"There is no return for order {order}.")  # the agent reads this, and plays on
        return f"Return {order}: {', '.join(self.facts)}."

    @tool
    def verify_customer(self) -> str:
        """Check who the customer is."""
        self.ledger.append("verified")
        return "The customer is who they say."

    @tool(ends=True)
    def settle(self, answer: Answer) -> str:
        """Give the customer an answer, and close the ticket."""
        self.ledger.append(answer)
        return "The ticket is closed."

    def available(self) -> list[Action]:  # optional: only the offline agent needs a list
        answers = [Action("settle", {"answer": answer}) for answer in get_args(Answer)]
        return [Action("look_up", {"order": self.order}), Action("verify_customer"), *answers]

    def verdict(self) -> Verdict:  # grades the final state, and not what the agent says
        # Optional: the designer and the miner read the feedback of training tasks.
        if "verified" not in self.ledger:
            return Verdict.of(False, feedback="The customer was not verified.")
        if self.ledger[-1] != self._due():
            return Verdict.of(False, feedback="The ticket was not settled as the policy says for its facts.")
        return Verdict.of(True)

    def solution(self) -> list[Action]:  # optional: it shows that each task can be won
        return [Action("verify_customer"), Action("settle", {"answer": self._due()})]

    def _due(self) -> str:
        due = {"broken": "replacement", "clearance": "nothing", "overdue": "voucher"}
        return next((due[fact] for fact in self.facts if fact in due), "refund")
