"""The images that a Dockerfile builds on."""

import re
from collections.abc import Mapping
from pathlib import Path

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^}]*))?\})")
_SOURCE = re.compile(r"--from=(\S+)|--mount=(?:\S*,)?from=([^\s,]+)")


def base_images(folder: Path, arguments: Mapping[str, str]) -> list[str]:
    """Those that it takes FROM or copies from, without its own stages."""
    text = (folder / "Dockerfile").read_text(encoding="utf-8-sig", errors="replace")
    # Without comments and inline files, in which a line of Python or SQL may start with "from".
    text = re.sub(r"(?m)^\s*#.*\n?", "", text)
    text = re.sub(r"""(?ms)<<-?["']?(\w+)["']?.*?^\t*\1$""", "", text)
    values: dict[str, str] = {}
    images, stages = list[str](), {"scratch"}
    started = False
    for line in re.sub(r"\\[ \t]*\n", "", text).splitlines():
        instruction, *words = line.split() or [""]
        named, stage = [], ""
        if instruction.upper() == "ARG" and not started:  # later ones cannot change a FROM
            for name, _, default in (word.partition("=") for word in words):
                values[name] = arguments.get(name, _filled_in(default.strip("\"'"), values))
        elif instruction.upper() == "FROM":
            words = [word for word in words if not word.startswith("--")]
            named, stage, started = words[:1], "".join(words[2:3]).lower(), True
        elif instruction.upper() in ("COPY", "RUN"):
            named = [found[1] or found[2] for found in map(_SOURCE.match, words) if found]
        for image in (_filled_in(each.strip("\"'"), values) for each in named):
            images += [image] if image and not image.isdecimal() and image.lower() not in stages else []
        stages.add(stage)
    return list(dict.fromkeys(images))


def _filled_in(text: str, values: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        known = values.get(found[1] or found[2], "")
        return known or found[4] if found[3] == "-" else known and found[4] if found[3] == "+" else known

    return _VARIABLE.sub(value, text)
