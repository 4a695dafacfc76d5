"""How options are declared and checked. Flags, configuration keys and keyword arguments share their names."""

import difflib
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo, field_validator
from typing_extensions import Self

from spikeloom.base.errors import InputError


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def as_list(value: Any) -> Any:
    """Read text such as `128,64` as its parts, and a lone number as a list of one."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


AnyCase = BeforeValidator(lower_case)
Listed = BeforeValidator(as_list)


class Section(BaseModel):
    """A group of options. Each field is a flag, a key of a configuration file and a keyword argument."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_switch_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation not in (bool, bool | None):
            raise ValueError("it takes a value, not true or false")
        return value

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        """Validate `options`; a fault becomes an InputError that names the option."""
        try:
            return cls.model_validate(dict(options))
        except ValidationError as error:
            faults = "; ".join(dict.fromkeys(map(cls._describe, error.errors()[:3])))
            raise InputError(faults) from error

    @classmethod
    def check_each(cls, options: Mapping[str, Any], origin: str) -> None:
        """Validate each option on its own, since others that override these may mend a conflict between them."""
        try:
            cls.model_validate(dict(options))
        except ValidationError as error:
            if faults := [cls._describe(fault) for fault in error.errors() if fault["loc"]]:
                raise InputError(f"{origin}: {'; '.join(dict.fromkeys(faults[:3]))}") from error

    @classmethod
    def _describe(cls, fault: Mapping[str, Any]) -> str:
        message = fault["msg"].removeprefix("Value error, ")
        if not fault["loc"]:
            return str(message)
        name = str(fault["loc"][0])
        if isinstance(fault["loc"][-1], str) and len(fault["loc"]) > 1:  # one fault for each type that it may have
            message = f"Give {str(cls.model_fields[name].description).lower().rstrip('.')}"
        if fault["type"] != "extra_forbidden":
            return f"{name} = {fault['input']!r}: {message[0].lower()}{message[1:]}"
        similar = difflib.get_close_matches(name, cls.model_fields, n=1)
        return f"unknown option '{name}'" + (f" (did you mean '{similar[0]}'?)" if similar else "")
