"""Import the new logs in a folder, and diagnose all that have been imported."""

from pathlib import Path

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import NonNegativeFloat

from .commands import ENVRIG, publish, run_command, when_free

FOLDER = "logs"


@flow(name="envrig")
def logs(
    folder: str = FOLDER,
    verdicts: str | None = None,
    wait_minutes: NonNegativeFloat = 60,
    success_at: float | None = None,
) -> State[None]:
    """Import and diagnose logs, in the experiment in the working directory.

    Args:
        folder: Where the agent's logs arrive.
        verdicts: A CSV file with the outcomes that the logs lack.
        wait_minutes: How long to wait for a busy experiment, before the run is skipped.
        success_at: The least reward that is a success, for logs whose rewards are not from 0 to 1.
    """

    def work() -> str | None:
        if not verdicts and _is_waiting_for_logs(folder):
            publish("envrig-logs", {"Import": f"No logs have arrived in {folder}."})
            return None
        options = [f"--verdicts={verdicts}"] if verdicts else []
        options += [] if success_at is None else [f"--success-at={success_at}"]
        # One bad file fails the run, but only after the others have been diagnosed.
        imported = run_command("import", [*ENVRIG, "import", *options, "--", folder], {})
        diagnosed = run_command("diagnose", [*ENVRIG, "diagnose"], {})
        sections = {"Diagnosis": diagnosed, "Import": imported}
        publish("envrig-logs", {title: f"{ran.output}\n{ran.failure or ''}" for title, ran in sections.items()})
        return imported.failure or diagnosed.failure

    return when_free(wait_minutes, work)


def _is_waiting_for_logs(folder: str) -> bool:
    """Any other missing folder than the default one is a slip, which has to fail."""
    return not any(Path(folder).iterdir()) if Path(folder).is_dir() else folder == FOLDER
