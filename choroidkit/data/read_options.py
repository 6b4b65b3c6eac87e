"""The user's options for reading a scan."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from choroidkit.data.geometry import Eye, Pattern
from choroidkit.data.options import Options

AXIAL_RANGE_UM = (0.4, 18.0)
LATERAL_RANGE_UM = (0.8, 200.0)
SLICE_RANGE_UM = (0.8, 2000.0)
EYE_LENGTH_RANGE_MM = (14.0, 40.0)
_EYE_ALIASES = {"r": "right", "od": "right", "re": "right", "l": "left", "os": "left", "le": "left"}


def _build_range_validator(limits: tuple[float, float], quantity: str) -> AfterValidator:
    def validate_range(value: float) -> float:
        if not limits[0] <= value <= limits[1]:
            raise ValueError(f"impossible for {quantity}: expected {limits[0]:g} to {limits[1]:g}")
        return value

    return AfterValidator(validate_range)


def _normalise_keyword(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _normalise_eye(value: Any) -> Any:
    return (
        _EYE_ALIASES.get(_normalise_keyword(value), _normalise_keyword(value))
        if isinstance(value, str)
        else value
    )


def _split_rectangle(value: Any) -> Any:
    parts = re.split(r"[,;\s]+", value.strip()) if isinstance(value, str) else value
    if not isinstance(parts, list | tuple) or len(parts) != 4:
        raise ValueError("expected four whole numbers: x,y,width,height")
    return parts


_KEYWORD_VALIDATOR = BeforeValidator(_normalise_keyword)
_EyeLength = Annotated[float, _build_range_validator(EYE_LENGTH_RANGE_MM, "an eye's length in mm")]
_Rectangle = Annotated[
    tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt],
    BeforeValidator(_split_rectangle),
]


class ReadingOptions(Options):
    """The read options of a flag, a list's row or a pipeline file. None means not specified."""

    reader: Annotated[str, _KEYWORD_VALIDATOR] | None = Field(
        None, description="Use this reader instead of choosing by content."
    )
    pattern: Annotated[Pattern, _KEYWORD_VALIDATOR] | None = Field(
        None, description="With raster or radial, each folder of images is one scan."
    )
    eye: Annotated[Eye, BeforeValidator(_normalise_eye)] | None = Field(
        None, description="Which eye was scanned."
    )
    axial_um: (
        Annotated[float, _build_range_validator(AXIAL_RANGE_UM, "a pixel's height in um")] | None
    ) = Field(None, description="Height of a pixel.")
    lateral_um: (
        Annotated[float, _build_range_validator(LATERAL_RANGE_UM, "a pixel's width in um")] | None
    ) = Field(None, description="Width of a pixel.")
    slice_um: (
        Annotated[float, _build_range_validator(SLICE_RANGE_UM, "a B-scan spacing in um")] | None
    ) = Field(None, description="Distance between the B-scans of a raster.")
    scale_bar_um: float | None = Field(
        None, gt=0, description="Take both pixel sizes from a burnt-in L-shaped bar of this length."
    )
    crop: _Rectangle | None = Field(
        None, description="The part of the image that is the B-scan: x,y,width,height in pixels."
    )
    polarity: Annotated[Literal["white-on-black", "black-on-white"], _KEYWORD_VALIDATOR] | None = (
        Field(None, description="How the scan is drawn; detected unless given.")
    )
    first_frame: Annotated[Literal["superior", "inferior"], _KEYWORD_VALIDATOR] | None = Field(
        None, description="Where a raster starts; superior unless the file says."
    )
    first_angle_deg: float | None = Field(
        None,
        description="Where the first line runs to, or where a circle starts: "
        "degrees anticlockwise from 3 o'clock on the fundus.",
    )
    rotation: Annotated[Literal["clockwise", "anticlockwise"], _KEYWORD_VALIDATOR] | None = Field(
        None, description="Which way a radial set or a circle turns on the fundus."
    )
    axial_length_mm: _EyeLength | None = Field(
        None, description="The eye's axial length, to correct the lateral scale."
    )
    reference_length_mm: _EyeLength | None = Field(
        None, description="The axial length that the device's lateral scale assumes."
    )
    fovea_column: float | None = Field(
        None, ge=0, description="The fovea's distance from the image's left edge, in pixels."
    )
    fovea_frame: NonNegativeInt | None = Field(
        None, description="The B-scan through the fovea, counted from 0."
    )

    def given(self) -> dict[str, Any]:
        """Return the options that are not None, by name."""
        values = ((name, getattr(self, name)) for name in ReadingOptions.model_fields)
        return {name: value for name, value in values if value is not None}

    def as_reading(self, override: bool) -> "Reading":
        """Return these options as a `Reading`. With `override`, all replace the file's values."""
        values = self.given()
        return Reading.model_construct(None, **values, overriding=tuple(values) if override else ())


class Reading(ReadingOptions):
    """The effective read options of one source. Most apply only where its file states no value.

    Attributes:
        overriding: The names of the options that also replace a value that the file states.
    """

    overriding: tuple[str, ...] = ()

    def choose(self, name: str, stated: Any) -> Any:
        """Resolve one option against the file's value.

        Args:
            name: The option's field name, such as `axial_um`.
            stated: The value that the file states, or None.

        Returns:
            The user's value if `stated` is None or the option is overriding, otherwise `stated`.
        """
        user_value = getattr(self, name)
        is_overriding = user_value is not None and name in self.overriding
        return user_value if stated is None or is_overriding else stated

    def updated(self, newer: "Reading") -> "Reading":
        """Return a copy in which each option that `newer` specifies replaces the current one."""
        new_values = newer.given()
        overriding_names = {*self.overriding} - {*new_values} | {*newer.overriding}
        overriding = tuple(name for name in ReadingOptions.model_fields if name in overriding_names)
        return self.model_copy(update={**new_values, "overriding": overriding})


def format_flag(name: str) -> str:
    """Return the command-line flag of the option `name`."""
    return "--" + name.replace("_", "-")
