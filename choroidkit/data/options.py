"""Typed settings, from which flags, pipeline keys and help text all derive."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from types import UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from choroidkit.errors import UsageError


class Options(BaseModel):
    """Base class of immutable, validated settings. Give each field a default and a description.

    Validation rejects unknown keys, NaN, infinity, and a boolean for a field of another type.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys_and_booleans(cls, values: Any) -> Any:
        fields = cls.model_fields
        for key, value in values.items() if isinstance(values, Mapping) else ():
            if key not in fields:
                raise ValueError(format_unknown_name("key", key, fields))
            if isinstance(value, bool) and bool not in _iter_nested_types(fields[key].annotation):
                raise ValueError(f"{key}: true or false is not a value for this")
        return values

    @classmethod
    def checked(cls, values: Mapping[str, Any], where: str) -> Self:
        """Validate a user's settings.

        Args:
            values: The settings, by field name.
            where: The error message's prefix, such as the name of the file that holds `values`.

        Returns:
            The validated options.

        Raises:
            UsageError: A key is unknown or its value is invalid. The message names the key.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UsageError(f"{where}: {format_validation_error(error)}") from None

    def changed(self) -> dict[str, Any]:
        """Return the values that differ from their defaults, as JSON-compatible data."""
        return self.model_dump(mode="json", exclude_defaults=True)


def format_unknown_name(kind: str, name: str, valid_names: Iterable[str]) -> str:
    """Return an error message for `name` with its closest match, or else all `valid_names`."""
    names = sorted(valid_names)
    for nearest in difflib.get_close_matches(str(name).lower(), names, 1, 0.5):
        return f"unknown {kind} '{name}'; did you mean '{nearest}'?"
    return f"unknown {kind} '{name}'; choose from: {', '.join(names) or 'none'}"


def is_numeric_type(annotation: Any) -> bool:
    """Return True if `annotation` is `int` or `float`, possibly optional or constrained."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return any(map(is_numeric_type, get_args(annotation)))
    return annotation in (int, float)


def _iter_nested_types(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _iter_nested_types(argument)


def format_validation_error(error: ValidationError) -> str:
    """Return the first failure in `error` as one line, with its key and the rejected value."""
    failure = error.errors()[0]
    key_path = ".".join(str(part + 1 if isinstance(part, int) else part) for part in failure["loc"])
    validator_error = failure.get("ctx", {}).get("error")
    message = str(validator_error) if isinstance(validator_error, ValueError) else failure["msg"]
    if isinstance(failure["input"], str | int | float):
        message += f" (given: {failure['input']!r})"
    return f"{key_path}: {message}" if key_path else message
