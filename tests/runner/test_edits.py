"""Whatever decided an episode invalidates it when it changes, and nothing else does."""

import sqlite3
from contextlib import closing

import pytest
from scripted import calling

from envrig import Chain, Contract, EnvrigError, Wrapper
from envrig.experiment.commands.try_wrapper import try_wrapper
from envrig.testing import ScriptedEndpoint, play_every_role
from envrig.utils.identity import data_digest

pytestmark = pytest.mark.slow


def test_an_edit_of_a_file_that_was_read_has_the_episode_played_again_and_undoing_it_costs_nothing(small):
    # Names that are put together, so that only the reading itself can show them.
    small.door(wanted='json.load(open("rules" + ".json"))')
    small.speaker('open("my_prompt" + ".txt").read() + __import__("de" + "ep").END', 'sys.path.append("li" + "b")')
    for name, text in {"rules.json": '"open"', "my_prompt.txt": "op", "lib/deep.py": 'END = "en"'}.items():
        small.write(name, text)
    [first] = small.play()
    assert first.won
    for name, text in {"rules.json": '"shut"', "my_prompt.txt": "ov", "lib/deep.py": 'END = "era"'}.items():
        before = (small.folder / name).read_text()
        small.write(name, text)
        assert not small.play()[0].won, name
        small.write(name, before)
    small.write("notes.txt", "Nothing reads this.")
    assert small.play() == [first]


def test_a_file_that_another_program_or_compiled_code_reads_counts_too(small):
    small.write("word.txt", "open")
    small.write("tell.sh", "cat word.txt")
    small.speaker('__import__("subprocess").check_output(["sh", "tell" + ".sh"], text=True)')
    assert small.play()[0].won
    small.write("word.txt", "shut")
    assert not small.play()[0].won


def test_what_an_agent_writes_itself_and_what_the_user_ignores_retire_nothing(small):
    for name in ("memory.txt", "settings.env"):
        small.write(name, "")
    note = 'old = open("memory.txt").read(); open("memory.txt", "w").write(old + "x"); open("settings.env").read()'
    small.speaker(first=f'{note}; os.system("echo x >> " + "by_a_program.txt")')
    first = small.play(rollouts=3)
    small.write("settings.env", "A_NEW_KEY=1")
    assert small.play(rollouts=3, ignore_files=["*.env"]) == first
    assert (small.folder / "memory.txt").read_text() == "xxx"


def test_an_edit_while_a_stage_plays_stops_it_and_keeps_nothing_that_rests_on_the_edit(small):
    small.write("word.txt", "open")
    edit = 'os.path.exists("done") and os.system("printf shut > word" + ".txt"); os.system("touch done")'
    small.speaker('open("word" + ".txt").read()', edit)
    with pytest.raises(EnvrigError, match=r"word\.txt changed during the run"):
        small.play(rollouts=2)
    (small.folder / "done").unlink()
    small.write("word.txt", "open")
    assert [each.won for each in small.play(rollouts=2)] == [True, True]


def test_so_does_an_edit_before_the_first_read_and_one_of_a_file_that_another_program_reads(small):
    small.write("word.txt", "open")
    small.speaker('os.popen("cat " + "word.txt").read()', 'os.system(os.environ.get("EDIT", ""))')
    small.door(wanted='open("rules" + ".txt").read()')
    small.write("rules.txt", "open")
    assert small.play()[0].won
    for name in ("word.txt", "rules.txt"):
        small.monkeypatch.setenv("EDIT", f"printf shut > {name}")
        with pytest.raises(EnvrigError, match=f"{name} changed during the run.*ignore_files"):
            small.play(rollouts=2)
        small.write(name, "open")


def test_a_file_counts_though_its_copy_is_removed_and_so_does_one_that_was_absent(small):
    copying = 'import shutil, tempfile; d = tempfile.mkdtemp(); shutil.copy("word" + ".txt", d); shutil.rmtree(d)'
    small.speaker('open("word" + ".txt").read() + "x" * os.path.exists("extra.txt")', copying)
    small.write("word.txt", "shut")
    assert not small.play()[0].won
    small.write("word.txt", "open")
    assert small.play()[0].won
    small.write("extra.txt", "")
    assert not small.play()[0].won


def test_a_database_counts_by_its_rows_unless_the_work_writes_it(small):
    with closing(sqlite3.connect("shop.db", isolation_level=None)) as browser:  # which stays open, with its log
        browser.executescript("PRAGMA journal_mode = WAL; CREATE TABLE words AS SELECT 'open' AS word")
        logging = (
            'sqlite3.connect("calls.db").executescript("CREATE TABLE IF NOT EXISTS c (n); INSERT INTO c VALUES (1)")'
        )
        small.speaker(
            'sqlite3.connect("shop.db").execute("SELECT * FROM words").fetchone()[0]', f"import sqlite3; {logging}"
        )
        first = small.play(rollouts=2)
        assert small.play(rollouts=3)[:2] == first
        browser.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert small.play(rollouts=2) == first and first[0].won
        browser.execute("UPDATE words SET word = 'shut'")
        assert not small.play()[0].won


def test_envrigs_own_outputs_are_no_input_of_code_that_lists_or_names_them(small):
    small.write("data/tasks.json", "[]")
    small.speaker(first='list(pathlib.Path("data").glob("*.json")), "data/report.html"')
    first = small.play()
    for name in ("data/baseline/episodes", "data/report.html"):
        small.write(name, "new")
    assert small.play() == first


def test_try_follows_the_data_of_the_bridge(small):
    small.door(wanted='__import__("subprocess").check_output(["sh", "-c", f"cat {self.data}"], text=True)')
    code = "def filter_observation(observation, state, memory):\n    return observation | {'text': 'Hello.'}"
    Wrapper(layers=[Contract(code=code)]).save(file := small.folder / "wrapper.json")
    wins = []
    for word in ("shut", "open"):
        small.write("word", word)
        wins.append(try_wrapper(small.setup(env={"data": "word"}), file, 2).successes)
    assert wins == [0, 2]


def test_a_wrapper_is_played_again_when_the_task_that_it_chains_changes(small):
    tasks = 'Task(f"t{n}", f"Open door {n}.", "train" if n < 4 else "test")'
    door = (small.folder / "door.py").read_text().replace(tasks, tasks[:-1] + ', os.environ.get(f"t{n}", "open"))')
    door = door.replace("self.said = None", "self.said, self.word = None, task.version")
    small.write("door.py", door.replace('self.said == "open"', "self.said == self.word"))
    small.write(
        "speaker.py", "def play(env, skills):\n    while not env.done:\n        env.call('say', {'word': 'open'})"
    )
    Wrapper(task_id="t0", layers=[Chain(task_id="t1")]).save(file := small.folder / "wrapper.json")
    assert try_wrapper(small.setup(env={"train_tasks": 4}), file, 2).successes == 2
    small.monkeypatch.setenv("t1", "shut")
    assert try_wrapper(small.setup(env={"train_tasks": 4}), file, 2).successes == 0


def test_data_behind_a_link_counts_and_a_link_back_up_does_no_harm(tmp_path):
    for name in ("data", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "data" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "up").symlink_to(tmp_path / "data")
    digests = set()
    for text in ("one", "two"):
        (tmp_path / "elsewhere" / "rules.txt").write_text(text)
        digests.add(data_digest(tmp_path / "data"))
    assert len(digests) == 2


def saying(word):
    return ScriptedEndpoint(
        lambda body: play_every_role(body) if len(body["messages"]) == 1 else calling("say", word=word)
    )


def on(endpoint, **llm):
    return {"agent": {"kind": "llm"}, "llm": {"model": "m", "base_url": endpoint.url, "concurrency": 1} | llm}


def test_another_server_is_asked_anew_unless_the_user_says_that_the_first_has_moved(small):
    with saying("shut") as loser, saying("open") as winner, saying("open") as moved:
        [lost], [won] = small.play(**on(loser)), small.play(**on(winner))
        assert (lost.won, won.won, len(winner.requests)) == (False, True, 2)
        assert small.play(**on(moved, moved={loser.url: moved.url})) == [lost]
        assert not moved.requests


def test_an_agent_of_the_users_is_played_again_under_another_address(small, monkeypatch):
    small.speaker('os.environ["OPENAI_BASE_URL"].rpartition("/")[2]')
    outcomes = []
    for word in ("open", "shut"):
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:1/{word}")
        outcomes.append(small.play()[0].won)
    assert outcomes == [True, False]


def test_two_agents_of_one_module_share_no_episode(small):
    small.write("pair.py", "from speaker import play as speaks\ndef idles(env, skills): pass")
    outcomes = [small.play(agent={"kind": f"pair:{name}"})[0].outcome for name in ("speaks", "idles")]
    assert outcomes == ["success", "failure"]


def test_two_bridges_of_one_module_have_two_versions(small):
    small.write("doors.py", "from door import Door as Front\nclass Back(Front): pass")
    lent = [small.setup(other_envs={"o": {"bridge": f"doors:{name}"}}).rollout_config() for name in ("Front", "Back")]
    assert lent[0].others != lent[1].others
