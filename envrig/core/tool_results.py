"""What a tool's result says of its call, where nothing else does: in a log, or around a live agent."""

import re

# Only at the start of a result, since a file that is being read may mention any error.
_ERROR = re.compile(
    r"""\s*(?:
        (?i:error|exception|fatal|failed)(?:\s*[:!]|\s*$|\ (?:to|executing|calling|running|while|in)\b)
        | \w+(?:Error|Exception):
        | Traceback\ \(most\ recent\ call\ last\)
        | (?i:an\ error\ occurred)
        | <(?:tool_use_error|error|exception)>
        | <returncode>(?!0<)
        | (?i:exit\ code):?\ -?[1-9]
        | \{\s*"(?:error"\s*:\s*(?!\s|null|false|""|\[\]|\{\}|0)|is_?[eE]rror"\s*:\s*true|returncode"\s*:\s*-?[1-9])
        | (?:/\w+)*/?(?:ba)?sh:\ .*(?:not\ found|No\ such\ file|syntax\ error|Permission\ denied)
    )""",
    re.VERBOSE,
)


def looks_like_error(result: str) -> bool:
    return bool(_ERROR.match(result))
