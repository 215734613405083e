"""One real run, through DVC and the real embedding model."""

import csv
import io
import re

import duckdb
import pytest
from experiments import ROOT, call, rollouts_run, sql, stages_run

STAGES = ["tasks", "baseline", "cluster", "generate", "validate", "control", "mine", "evaluate", "rounds", "report"]


@pytest.fixture
def folder(first_run):
    return first_run[0]


def test_a_run_passes_every_stage_and_prints_only_the_report_on_stdout(first_run):
    _, done = first_run
    assert stages_run(done) == STAGES
    assert done.stdout.split()[:3] == ["split", "arm", "tasks"]
    assert len(re.findall(r"^valid_unseen +(none|original|reshaped) +12 ", done.stdout, re.MULTILINE)) == 3
    assert "reshaped - original" in done.stdout
    assert "reshaped - original" not in done.stderr


def test_skills_help_on_held_out_tasks(folder):
    gains = sql(folder, "SELECT value FROM results WHERE (arm, versus, metric) = ('reshaped', 'none', 'success')")
    assert len(gains) == 2
    assert all(gain["value"] > 0 for gain in gains)


def test_the_control_spends_what_validation_did(folder):
    spent = {row["stage"]: row["n"] for row in sql(folder, "SELECT stage, count(*) AS n FROM episodes GROUP BY ALL")}
    assert spent["baseline"] == 8 * 5
    assert spent["control"] == spent["validate"] > 0
    assert spent["evaluate"] == 3 * 2 * 12


def test_held_out_tasks_run_only_unwrapped_and_are_never_mined(folder):
    used = sql(
        folder,
        """SELECT DISTINCT role, stage = 'evaluate' AS scored,
            wrapper_id IS NOT NULL OR episode_id IN (SELECT episode_id FROM episode_skills WHERE relation = 'source')
            OR episode_id IN (SELECT episode_id FROM failures) AS learnt_from
        FROM episodes JOIN tasks USING (task_id)""",
    )
    assert {tuple(row.values()) for row in used} - {("training", False, False)} == {
        ("training", False, True),
        ("held-out", True, False),
    }


def test_each_arm_mines_and_retrieves_only_its_own(folder):
    links = sql(
        folder,
        """SELECT DISTINCT s.arm, relation, coalesce(e.arm, s.arm) = s.arm AS own
        FROM skills s JOIN episode_skills USING (skill_id) LEFT JOIN episodes e USING (episode_id)""",
    )
    assert len(links) == 4
    assert all(link["own"] for link in links)


def test_steps_add_up_to_their_episodes(folder):
    query = """SELECT count(*) AS n, count_if(steps <> own) AS wrong
        FROM episodes JOIN (SELECT episode_id, count(action) AS own FROM steps GROUP BY ALL) USING (episode_id)"""
    [row] = sql(folder, query)
    assert row["n"] > 0 == row["wrong"]


def test_every_table_and_column_is_commented(folder):
    comments = sql(
        folder, "SELECT comment FROM duckdb_tables() UNION ALL SELECT comment FROM duckdb_columns() WHERE NOT internal"
    )
    assert len(comments) > 100
    assert all(row["comment"] for row in comments)


QUERIES = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "sql.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("number", range(1, 11))
def test_the_documented_queries_give_answers(folder, number):
    query = QUERIES[number - 1]
    assert sql(folder, query, *(["--with", "run1"] if "run1" in query else []))


@pytest.mark.slow
def test_a_second_repro_runs_only_the_check_of_data_and_code(experiment):
    assert stages_run(call(experiment, "dvc", "repro")) == ["tasks"]
    assert stages_run(call(experiment, "envrig", "run", "-S", "workers=1")) == ["tasks"]


@pytest.mark.slow
def test_two_runs_compare_in_one_query_while_a_reader_holds_the_store(experiment):
    with duckdb.connect(experiment / "data" / "envrig.duckdb", read_only=True):
        done = call(
            experiment, "envrig", "run", "-Sretrieval.top_k=1", "-Sretrieval.whole_bank_tokens=0", "--name", "top-one"
        )
    assert stages_run(done) == ["tasks", "evaluate", "rounds", "report"]
    assert rollouts_run(done) == {"evaluate": 2 * 2 * 12}  # the arm without skills is not played again
    query = """SELECT (SELECT max(rank) FROM run1.episode_skills) AS before,
        (SELECT max(rank) FROM "top-one".episode_skills) AS after"""
    [row] = sql(experiment, query, "--with", "run1", "--with", "top-one")
    assert row["before"] > row["after"] == 2


def test_csv_has_a_header_and_keeps_text_from_becoming_a_formula(folder):
    done = call(folder, "envrig", "sql", """SELECT '=1+1' AS a, -1 AS b, 'x,"y' AS c, NULL AS d""", "--format", "csv")
    assert list(csv.reader(io.StringIO(done.stdout))) == [["a", "b", "c", "d"], ["'=1+1", "-1", 'x,"y', ""]]


def test_a_table_shows_markup_and_escapes_as_text(folder):
    done = call(folder, "envrig", "sql", "SELECT '[red]a[/red]' || chr(27) || '[2J' AS t")
    assert r"[red]a[/red]\x1b[2J" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "-S", "env.train_task=3"], "unknown param 'train_task'. Did you mean 'train_tasks'?"),
        (["run", "-S", "env.data=no/such/folder"], "no/such/folder does not exist"),
        (["run", "-S", "env.eval_splits=[valid_unsen]"], "Did you mean 'valid_unseen'?"),
        (["run", "-S", "agent.kind=ofline"], "unknown agent 'ofline'. Did you mean 'offline'?"),
        (["run", "--name", "run1"], "a run named 'run1' exists"),
        (["run", "--name", "my run"], "use letters, digits"),
        (["sql", "SELECT nonsense FROM episodes"], '"nonsense" not found'),
        (["sql", "DELETE FROM episodes"], "read-only"),
        (["sql", "SELECT 1", "--with", "run2"], "Did you mean 'run1'?"),
        (["sql", "SELECT 1", "--store", "params.yaml"], "params.yaml"),
        (["init", "."], "is an experiment already"),
        (["init", "new", "--preset", "ofline"], "Did you mean 'offline'?"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_gets_a_message_and_loses_nothing(experiment, arguments, message):
    store = (experiment / "data" / "envrig.duckdb").read_bytes()
    params = (experiment / "params.yaml").read_text()
    done = call(experiment, "envrig", *arguments, check=False)
    assert (experiment / "params.yaml").read_text() == params
    assert message in done.stderr
    assert (experiment / "data" / "envrig.duckdb").read_bytes() == store


def test_a_broken_game_file_is_named(experiment):
    game = experiment / "games" / "train" / "task" / "trial" / "game.tw-pddl"
    game.parent.mkdir(parents=True)
    game.write_text('{"grammar": "cut o')
    done = call(experiment, "envrig", "run", "-S", "env.data=games", check=False)
    assert f"{game} is broken: it is not valid JSON" in done.stderr


def test_outside_an_experiment_the_commands_say_so(tmp_path):
    assert "envrig init" in call(tmp_path, "envrig", "run", check=False).stderr
    assert "no store at" in call(tmp_path, "envrig", "sql", "SELECT 1", check=False).stderr
