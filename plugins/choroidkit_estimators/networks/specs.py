"""The architecture and calibration that a weight file records. This does not import torch."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from choroidkit import Options

# The height of the CSI network's flattened input window, and the number of its rows above BM.
CSI_WINDOW_ROWS, ROWS_ABOVE_BM = 160, 24


class Grid(Options):
    """The pixel grid that scans are resampled to before inference."""

    axial_um: PositiveFloat = 5.0
    lateral_um: PositiveFloat = 17.0
    # If set, resize every B-scan to this (rows, columns), regardless of its pixel size.
    shape: tuple[PositiveInt, PositiveInt] | None = None


class ResUNetSpec(Options):
    method: Literal["resunet"] = "resunet"
    grid: Grid = Grid()
    stride: Literal[1, 2, 4] = 4
    widths: tuple[PositiveInt, ...] = (24, 48, 64, 96)
    bottom_blocks: PositiveInt = 2
    row_context: bool = True
    # Add a second U-Net that predicts only the CSI, from the image flattened along BM.
    csi_net: bool = False

    @property
    def size_multiple(self) -> int:
        """The input height and width must be multiples of this."""
        return int(self.stride * 2 ** (len(self.widths) - 1))

    @model_validator(mode="after")
    def _validate_csi_window(self) -> "ResUNetSpec":
        if self.csi_net and CSI_WINDOW_ROWS % self.size_multiple:
            raise ValueError("csi_net needs fewer widths, or a smaller stride")
        return self


class DirectSpec(Options):
    method: Literal["direct"] = "direct"
    grid: Grid = Grid(axial_um=10.0, lateral_um=34.0)
    patch: tuple[PositiveInt, PositiveInt] = (128, 48)
    window_step: PositiveInt = 4
    # The fraction of the window's height at which intensity has the most weight, which aligns the
    # retina there. With None all rows have equal weight, and a noisy vitreous can score higher than
    # a deep choroid.
    window_focus: float | None = Field(None, gt=0, lt=1)
    widths: tuple[int, int, int, int, int, int, int] = (16, 16, 32, 32, 64, 64, 64)
    # Vertical dilation of each layer. The receptive field must span from BM to a deep CSI.
    dilations: tuple[int, int, int, int, int, int, int] = (1, 1, 1, 1, 1, 1, 1)
    batch_norm: bool = True
    # Average the features over columns before the output layer, as the target is a column mean.
    share_columns: bool = True


class VesselSpec(Options):
    method: Literal["learned"] = "learned"
    grid: Grid = Grid(axial_um=6.0, lateral_um=12.0)
    widths: tuple[PositiveInt, ...] = (16, 24, 32, 48)

    @property
    def size_multiple(self) -> int:
        """The input height and width must be multiples of this."""
        return int(2 ** len(self.widths))


AnySpec = ResUNetSpec | DirectSpec | VesselSpec
NetworkSpec = Annotated[AnySpec, Field(discriminator="method")]


class Calibration(Options):
    """Bias corrections and interval scale factors, fitted on labels excluded from training."""

    # Thickness bias, positive when too thick. A boundary network's BM is moved down by this.
    offset_um: float = 0.0
    # CSI bias, positive when too deep.
    csi_offset_um: float = 0.0
    # Multiples of the predicted error whose intervals cover 90% of columns, and of B-scan means.
    column: float = 1.645
    mean: float = 1.645
    # The part of the two offsets that `calibrate` added for a laboratory's convention.
    convention_offset_um: float = 0.0

    @property
    def thickness_offset_um(self) -> float:
        return self.offset_um + self.csi_offset_um
