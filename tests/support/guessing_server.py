"""An OpenEnv server that owes nothing to envrig. It prints its address."""

import socket

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_app


class Guess(Action):
    number: int


class Hint(Observation):
    riddle: int
    legal_actions: list[int]


class Guessing(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, episode_id=None):
        self.seed = seed
        return Hint(riddle=seed, legal_actions=[1, 2, 3])

    def step(self, action):
        return Hint(riddle=self.seed, legal_actions=[], done=True, reward=action.number == self.seed % 3 + 1)

    @property
    def state(self):
        return State()


if __name__ == "__main__":
    listening = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listening.getsockname()[1]}", flush=True)
    app = create_app(Guessing, Guess, Hint, max_concurrent_envs=2)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listening])
