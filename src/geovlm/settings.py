"""The base class of every checked, stored setting."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from geovlm.errors import InputError, unknown


class Settings(BaseModel):
    """Immutable values that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return values

    @classmethod
    def parse(cls, values: Any, origin: object) -> Self:
        """Check `values`, and name `origin` and the first wrong key if they are not valid."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            place = [str(origin), ".".join(map(str, first["loc"]))]
            cause = first["msg"].removeprefix("Value error, ")
            raise InputError(": ".join([*filter(None, place), cause])) from None

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some values changed."""
        return self.parse(dict(self) | changes, "option")
