"""The training settings. Field names are the keys of the TOML file."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from choroidkit import Options, UsageError, read_toml
from choroidkit_estimators.networks.specs import DirectSpec, NetworkSpec

PRESETS = Path(__file__).parent / "presets"
Range = tuple[PositiveFloat, PositiveFloat]


class Augmentation(Options):
    crop: tuple[PositiveInt, PositiveInt] = (352, 256)
    simulated_share: float = Field(0.55, ge=0, le=1)
    # Probability of a negative sample: not an upright B-scan, which the network must reject.
    impostor_share: float = Field(0.04, ge=0, le=1)
    # Probabilities of a mirror artefact at the top edge, and of inverted intensity.
    folded_share: float = Field(0.06, ge=0, le=1)
    inverted_share: float = Field(0.01, ge=0, le=1)
    # Probability that the image ends just above or below the CSI.
    cut_off_share: float = Field(0.1, ge=0, le=1)
    # Probability that a crop is eligible for shadows, depth attenuation and signal loss.
    shaded_share: float = Field(1.0, ge=0, le=1)
    # For real scans: probabilities of SNR degradation, and of a lesion that lifts the retina.
    faded_share: float = Field(0.55, ge=0, le=1)
    lesion_share: float = Field(0.2, ge=0, le=1)
    axial_scale: Range = (0.7, 1.4)
    lateral_scale: Range = (0.55, 1.4)
    choroid_stretch: Range = (0.75, 3.0)
    # Maximum added slope, in rows per column.
    tilt: float = 0.7
    reshape: bool = True
    # Maximum vertical shift, as a fraction of the crop's height.
    shift: float = 0.2
    photometric: bool = True


class Schedule(Options):
    steps: PositiveInt = 2000
    batch: PositiveInt = 12
    # Number of batches that use each crop. A GPU trains faster than the CPU cores sample crops.
    uses: int = Field(1, ge=1, le=16)
    optimiser: Literal["muon", "adamw", "sgd"] = "muon"
    learning_rate: PositiveFloat = 0.003
    weight_decay: float = 0.03
    # Divide the rate by 10 at these fractions of the run. If empty, it decays linearly to zero.
    drops: tuple[float, ...] = ()
    # If set, train for this many passes over the training scans, and ignore `steps`.
    epochs: PositiveInt | None = None
    # Stop after this many epochs without a lower loss on the calibration subjects.
    patience: PositiveInt | None = None
    average: float = Field(0.995, ge=0, lt=1)
    # bfloat16 is faster on recent GPUs and on CPUs that have it, and much slower on others.
    precision: Literal["float32", "bfloat16"] = "float32"
    compile: bool = False


class Repeats(Options):
    """Settings of the loss on pairs of scans from one `repeat_group` of the manifest."""

    # Fraction of each batch that is sampled as pairs.
    fraction: float = Field(0.25, gt=0, le=1)
    loss_weight: PositiveFloat = 0.3
    # Mean absolute difference in true thickness between the scans of a pair.
    tolerance_um: PositiveFloat = 8.0


class TrainingConfig(Options):
    network: NetworkSpec
    start: Literal["shipped", "nothing"] = "nothing"
    seed: int = 0
    # Train only this network of a `resunet`, and leave the other's weights unchanged.
    only: Literal["first_net", "csi_net"] | None = None
    patches_per_crop: PositiveInt = 6
    augmentation: Augmentation = Augmentation()
    schedule: Schedule = Schedule()
    # None is not serialised, because the serialised config is part of a checkpoint's identity.
    repeats: Repeats | None = Field(None, exclude_if=lambda repeats: repeats is None)

    @model_validator(mode="after")
    def _validate_repeats_method(self) -> "TrainingConfig":
        if self.repeats and self.network.method != "resunet":
            raise ValueError(
                f"[repeats] needs network.method 'resunet', not '{self.network.method}'"
            )
        return self

    @model_validator(mode="after")
    def _validate_crop_shape(self) -> "TrainingConfig":
        crop, network = self.augmentation.crop, self.network
        if isinstance(network, DirectSpec):
            if crop[0] < network.patch[0] or crop[1] < network.patch[1]:
                raise ValueError("augmentation.crop is smaller than network.patch")
        elif any(side % network.size_multiple for side in crop):
            raise ValueError(
                f"both sides of augmentation.crop must divide by {network.size_multiple}"
            )
        return self


def load_config(
    method: str | None,
    preset: str | None,
    path: Path | None,
    from_scratch: bool,
    steps: int | None,
    seed: int | None,
) -> TrainingConfig:
    """Load the file `path` or a preset, and override its values with the other arguments."""
    if path and preset:
        raise UsageError("give --config or --preset, not both")
    if path is None:
        prefix = f"{method or 'resunet'}-"
        path = PRESETS / f"{prefix}{preset or ('scratch' if from_scratch else 'adapt')}.toml"
        if not path.exists():
            names = sorted(entry.stem.removeprefix(prefix) for entry in PRESETS.glob(f"{prefix}*"))
            raise UsageError(f"unknown preset '{preset}'; choose from: {', '.join(names)}")
    values = read_toml(path)
    values |= {"start": "nothing"} if from_scratch else {}
    values |= {} if seed is None else {"seed": seed}
    config = TrainingConfig.checked(values, str(path))
    if method and method != config.network.method:
        raise UsageError(f"{path}: trains {config.network.method}, not {method}")
    if steps:
        schedule = config.schedule.model_copy(update={"steps": steps, "epochs": None})
        config = config.model_copy(update={"schedule": schedule})
    return config
