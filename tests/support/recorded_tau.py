"""Serves the agent's and the customer's messages of recorded tau-bench episodes."""

import json
import tarfile
import threading
from collections import defaultdict

from scripted import calling

import envrig
from envrig.testing import play_every_role


def unpacked(real_data, folder):
    with tarfile.open(next(real_data("tau-bench").glob("*.tar.xz"))) as packed:
        packed.extractall(folder, filter="data")
    return str(folder)


class Recordings:
    """Each new conversation of a task gets its next recording. Other conversations end at once."""

    def __init__(self, real_data, checkout):
        self.episodes = json.loads((real_data("logs") / "tau-bench" / "gpt-4o-airline.json").read_text())
        self._unused, self._lock = defaultdict(list), threading.Lock()
        # The tasks have been reworded since the recording.
        tasks = envrig.make("tau-bench", user=envrig.Model("never called"), domain="airline", data=checkout)._listed
        for episode in self.episodes:
            self._unused[tasks[f"airline/{episode['task_id']}"][1].instruction].append(episode)

    @staticmethod
    def first_words(episode):
        """Some trials of a task begin alike, so trailing marks of no width tell them apart."""
        return episode["traj"][1]["content"].strip() + "\u200b" * episode["trial"]

    def begun_with(self, text):
        return next((each for each in self.episodes if text.endswith(self.first_words(each))), None)

    def __call__(self, body):
        messages = body["messages"]
        said = [each.get("content") for each in messages if each["role"] == "assistant"]
        if len(messages) > 1 and body["model"] == "customer":
            if not said:
                with self._lock:
                    left = next((each for text, each in self._unused.items() if text in messages[0]["content"]), [])
                    return self.first_words(left.pop(0)) if left else "Hello."
            episode = self.begun_with(said[0])
            return _by("user", episode)[len(said)]["content"] if episode else "###STOP###"
        if len(messages) == 1 or "tools" not in body:
            return play_every_role(body)
        if not (episode := self.begun_with(messages[1]["content"])):
            return calling("transfer_to_human_agents", summary="Unknown.")
        return {key: _by("assistant", episode)[len(said)].get(key) for key in ("content", "tool_calls")}


def _by(role, episode):
    return [each for each in episode["traj"] if each["role"] == role]
