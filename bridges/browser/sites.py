"""The user's WebArena sites: whether they answer, and how they are reset."""

import os
import subprocess
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx2

from envrig.utils.errors import EnvrigError, require_plain_address, suggest
from envrig.utils.masking import masked

NAMES = ("gitlab", "map", "reddit", "shopping", "shopping_admin", "wikipedia")
_SECONDS = 20


class Sites:
    def __init__(self, given: Mapping[str, str]) -> None:
        if not given:
            raise EnvrigError(f"set env.sites.NAME to the address of each site that you run: {', '.join(NAMES)}.")
        if unknown := [name for name in given if name not in NAMES]:
            raise EnvrigError(f"env.sites: there is no site '{unknown[0]}'. {suggest(unknown[0], NAMES)}")
        self.urls = {
            name: require_plain_address(url, f"env.sites.{name}", "http://HOST:PORT").rstrip("/")
            for name, url in given.items()
        }

    @property
    def hosts(self) -> list[str]:
        return sorted({str(urlsplit(url).hostname) for url in self.urls.values()})

    def filled_in(self, text: str) -> str:
        for name, url in self.urls.items():
            text = text.replace(f"__{name.upper()}__", url)
        return text

    def has(self, url: str) -> bool:
        origins = ("{}://{}".format(*urlsplit(each)[:2]) for each in self.urls.values())
        return any(url == origin or url.startswith(f"{origin}/") for origin in origins)

    def require_answers(self, names: Collection[str]) -> None:
        with ThreadPoolExecutor() as pool:
            silent = list(filter(None, pool.map(self._silence_of, sorted(names))))
        if silent:
            raise EnvrigError(
                f"these sites do not answer: {'; '.join(silent)}. Start them, or drop them from env.sites."
            )

    def reset(self, command: str, names: Collection[str]) -> None:
        variables = {**os.environ, "SITES": " ".join(sorted(names))}
        done = subprocess.run(command, shell=True, env=variables, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise EnvrigError(masked(f"env.reset_command ended with {done.returncode}: {done.stderr[-500:]}"))
        self.require_answers(names)

    def _silence_of(self, name: str) -> str | None:
        try:
            status = httpx2.get(self.urls[name], timeout=_SECONDS, trust_env=False).status_code
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            return f"{name} at {self.urls[name]} ({type(error).__name__})"
        return f"{name} at {self.urls[name]} (HTTP {status})" if status >= 500 else None
