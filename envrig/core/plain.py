"""Only plain data can be stored, sent to a model or handed to a Contract."""

from pydantic import ConfigDict, JsonValue, TypeAdapter, ValidationError

from envrig.core.interface import Observation
from envrig.utils.texts import encodable

_PLAIN: TypeAdapter[JsonValue] = TypeAdapter(JsonValue, config=ConfigDict(allow_inf_nan=False))
MAX_NESTING = 100  # with the levels of a record around it, still within what its reader takes


def require_shallow(value: object, what: str, error: type[Exception] = TypeError) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        holders = {id(each): each for each in level if isinstance(each, dict | list | tuple)}.values()
        if not (level := [inner for each in holders for inner in (each.values() if isinstance(each, dict) else each)]):
            return
    raise error(f"{what} is nested more than {MAX_NESTING} deep, which cannot be stored. Flatten it.")


def require_plain(value: object, what: str) -> None:
    require_shallow(value, what)
    try:
        _PLAIN.validate_python(encodable(value), strict=True)
    except ValidationError as error:
        found = error.errors()[0]["input"]
        raise TypeError(
            f"{what} holds the {type(found).__name__} {found!r:.60}. "
            "Use only dicts with text keys, lists, text, finite numbers, booleans and None."
        ) from None


def plain_observation(returned: object) -> Observation:
    if not isinstance(returned, Observation):
        raise TypeError(f"reset and step must return an envrig.Observation, not {returned!r:.60}")
    if not (isinstance(returned.text, str) and isinstance(returned.error, str | None)):
        raise TypeError(f"an observation's text and error must be text: {returned!r:.100}")
    listed = returned.actions
    if listed is not None and not (isinstance(listed, list) and all(isinstance(each, str) for each in listed)):
        raise TypeError(f"an observation's actions must be a list of texts, not {listed!r:.60}")
    if returned.data is not None:
        if not isinstance(returned.data, dict):
            raise TypeError(f"an observation's data must be a dict, not {returned.data!r:.60}")
        require_plain(returned.data, "an observation's data")
    return returned
