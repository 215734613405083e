from toys import Counter, Counting, Faulty, Scripted

from envrig import Verdict, play


class Agent:
    def __init__(self, loop):
        self.play = loop


def test_an_agent_that_ignores_the_limit_is_stopped_and_graded():
    def forever(session):
        while True:
            try:
                session.step("up")
            except Exception:
                continue

    episode = play(Agent(forever), Counting(), "to-1", max_steps=3)
    assert (episode.outcome, len(episode.steps)) == ("failure", 3)


def test_an_agent_that_gives_up_is_graded():
    assert play(Scripted(), Counting(), "to-1").outcome == "failure"


def test_the_actions_of_one_reply_share_a_turn_and_stop_at_the_end():
    def batches(session):
        session.step_all(["up", "up"])
        session.step_all(["submit", "down"])

    episode = play(Agent(batches), Counting(), "to-2")
    assert [(str(step.action), step.turn) for step in episode.steps] == [("up", 0), ("up", 0), ("submit", 1)]
    assert episode.won


def test_an_environments_fault_is_an_error_that_keeps_the_earlier_steps():
    episode = play(Counter(), Faulty(), "to-3")
    assert (episode.outcome, len(episode.steps)) == ("error", 2)
    assert "IndexError: the expert fell over" in episode.error


def test_an_agent_cannot_turn_an_environments_fault_into_a_failure():
    def swallowing(session):
        try:
            Counter().play(session)
        except BaseException:
            return

    assert play(Agent(swallowing), Faulty(), "to-3").outcome == "error"


def test_an_agents_crash_is_an_error_with_its_traceback():
    episode = play(Agent(lambda session: 1 / 0), Counting(), "to-1")
    assert episode.outcome == "error"
    assert "ZeroDivisionError" in episode.error


def test_the_agent_shares_neither_its_luck_nor_the_record():
    seeds = []

    def meddling(session):
        seeds.append(session.seed)
        session.step("up").actions.clear()

    episode = play(Agent(meddling), Counting(), "to-1", seed=7)
    assert episode.steps[0].env_observation.actions == ["down", "submit", "up"]
    assert seeds != [7]


def test_a_score_that_is_no_number_is_the_graders_error():
    class Dividing(Counting):
        def verdict(self):
            return Verdict(False, float("nan"))

    assert "finite number" in play(Counter(), Dividing(), "to-1").error
