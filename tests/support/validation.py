"""Put one wrapper through validation, as the pipeline does."""

from toys import Counting, InlineRunner, make_objective

from envrig import Action, Contract, Wrapper
from envrig.method.generate import ProposeJob
from envrig.method.protocols import Brief
from envrig.method.roles import Role
from envrig.method.rollouts import ArmAgent, Rollout, RolloutConfig
from envrig.method.rows import Round
from envrig.method.validate import validate_wrappers


class Sums(Counting):
    def solution(self):
        return [Action.do(each) for each in ("up", "up", "down", "up", "submit")]


SIGNAL = make_objective("signal", rollouts=6)


def validated(env, task_id, layers, objective=SIGNAL, agent="toys:Guesser", measure=None, recorded=4):
    """The wrapper's row, its rollouts, and the runner that played them."""
    runner, rollout_config, task = InlineRunner(env), RolloutConfig(Role("agent", agent), 12, ""), env.task(task_id)
    baseline = runner.run([Rollout(rollout_config, "baseline", Round(0), task, n) for n in range(recorded)])
    proposal = ProposeJob(
        Role("designer", "offline"), Round(0), None, Brief(task, "easier", [r.record for r in baseline], None)
    )
    first = proposal.row_for(Wrapper(layers=layers, measure=measure))
    ids = {(None, each.id) for each in env.tasks() if each.split != "test"}
    [row], rollouts = validate_wrappers(
        runner, ArmAgent(rollout_config, proposal.round, "reshaped"), objective, 0, [proposal], [first], ids
    )
    return row, rollouts


def ready(name, **args):
    return Contract(use=name, args=args)


UNVERIFIED = """def measure(steps):
    return "verify_customer" not in [step["action"]["name"] for step in steps]"""
VERIFY_FIRST = ready("require_before", first="^verify", then="^settle")
