"""Answers a bridge's Models while it is only being checked, so that nothing is paid for."""

from envrig.core.calls import Reply, Request
from envrig.utils.errors import EnvrigError

NO_JUDGE = "a check does not call the judge."


class StandIn:
    """A user's part can be played by anyone. A judge's verdict cannot be made up.

    Attributes:
        asked: The roles that have called, whose real answers might have led elsewhere.
    """

    def __init__(self) -> None:
        self.asked: set[str] = set()

    def __call__(self, request: Request) -> Reply:
        self.asked.add(request.role)
        if request.role != "user":
            raise EnvrigError(NO_JUDGE)
        return Reply({"role": "assistant", "content": "I see. Please go on."})
