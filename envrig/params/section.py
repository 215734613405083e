"""What the sections of params.yaml share: value types, and the refusal of unknown keys."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from envrig.utils.errors import suggest

Count = Annotated[int, Field(ge=1, le=1_000_000, strict=True)]
Text = Annotated[str, BeforeValidator(lambda given: "" if given is None else given)]  # `key:` alone is null
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[Amount, Field(gt=0, le=1_000_000)]
CountOrZero = Annotated[int, Field(ge=0, le=1_000_000, strict=True)]

_HINTS = {
    "api_key": "A key never goes in params: put it in the variable that llm.key_variable names.",
    **{key: f"Set llm.sampling.{key}." for key in ("temperature", "top_p", "max_tokens")},
}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)
    ALL_KEYS: ClassVar[list[str]] = []  # of the whole file, for hints

    @classmethod
    def _known_keys(cls, given: dict[str, Any]) -> list[str]:
        return list(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        return cls._with_known_keys(given)

    @classmethod
    def _with_known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(
                f"expected `key: value` pairs for {', '.join(cls.model_fields)}, with a blank after the colon"
            )
        for key in given:
            if key not in cls.model_fields and key not in (known := cls._known_keys(given)):
                # A key may be spelt right and stand in the wrong section.
                elsewhere = [path for path in cls.ALL_KEYS if path.rpartition(".")[2] == key]
                hint = f"Did you mean '{elsewhere[0]}'?" if elsewhere else suggest(str(key), known)
                hint = "Put a blank after the colon." if ":" in str(key) else _HINTS.get(key, hint)
                if "bridge" in given and not hint.startswith("Did you mean"):
                    hint += f" If it was for another bridge, drop it: -S env.{key}=null"
                raise ValueError(f"unknown param '{key}'. {hint}")
        return given
