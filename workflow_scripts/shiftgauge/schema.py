"""The base of every settings class."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from shiftgauge.errors import unknown


class Settings(BaseModel):
    """Immutable settings that refuse a misspelt key, naming the nearest valid one."""

    model_config = ConfigDict(
        frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and (extra := given.keys() - cls.model_fields.keys()):
            raise unknown("key", min(map(str, extra)), cls.model_fields)
        return given

    def identity(self) -> dict[str, Any]:
        """What goes into digests. Defaults are left out, so that a new setting renames nothing."""
        return self.model_dump(mode="json", exclude_defaults=True)
