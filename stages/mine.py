"""Mine a bank of skills for each trained arm."""

from envrig.embedding import Embedder
from envrig.experiment.stage import StageRun, run_stage
from envrig.method.mining import minable, mine_skills
from envrig.method.rows import Arm, EpisodeRow, MiningRow, SkillRow, WrapperRow

_PAID_IN: dict[Arm, str] = {"original": "control", "reshaped": "validate"}


def mine(run: StageRun) -> None:
    embed = Embedder(run.params.embedding.model)
    with run.runner() as runner:
        for at in run.rounds:
            baseline, wrappers = run.read("baseline", at, EpisodeRow), run.read("validate", at, WrapperRow)
            banks = []
            for arm, stage in _PAID_IN.items():
                episodes = baseline + minable(run.read(stage, at, EpisodeRow), wrappers)
                banks.append(mine_skills(runner, run.params.miner, embed, at, arm, run.tasks(), episodes))
            run.write(at, SkillRow, (skill for skills, _ in banks for skill in skills))
            run.write(at, MiningRow, (spent for _, spent in banks))


if __name__ == "__main__":
    run_stage("mine", mine)
