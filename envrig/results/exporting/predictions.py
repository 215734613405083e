"""What a bridge has put under `prediction` in its verdicts."""

from pathlib import Path

from envrig.results.store.query import query_store
from envrig.utils.errors import EnvrigError
from envrig.utils.masking import Secrets
from envrig.utils.outputs import write_folder

_PREDICTIONS = """SELECT format('{}-seed{}-round{}.jsonl', arm, seed, round),
    list(details->'prediction' ORDER BY task_id)
FROM episodes WHERE stage = 'evaluate' AND (details->'prediction') NOTNULL GROUP BY ALL ORDER BY ALL"""


def write_predictions(store: Path, folder: Path) -> list[Path]:
    if not (files := query_store(store, _PREDICTIONS).rows):
        raise EnvrigError(f"no scored episode in {store} has a prediction. Only some bridges make them.")
    # As bytes, which are not masked again: what merely looks like a key has to stay in a patch.
    files = Secrets(files, by_context=False).hide(files)
    texts = {folder / name: "".join(f"{line}\n" for line in lines).encode() for name, lines in files}
    write_folder(folder, texts, source=("predictions", str(store.resolve())))
    return list(texts)
