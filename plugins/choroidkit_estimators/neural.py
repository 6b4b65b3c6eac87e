"""The `resunet` and `direct` estimators, and the base class of steps that load weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from choroidkit import Estimate, Estimator, Options, Runtime, Scan, Step, file_hash
from choroidkit_estimators.networks.specs import ResUNetSpec
from choroidkit_estimators.networks.weight_file import Header, get_shipped_weights_path, read_header

if TYPE_CHECKING:
    import torch

DIRECT_PAPER = (
    "Rong Y, Jiang Z, Wu W, et al. Direct estimation of choroidal thickness in optical coherence "
    "tomography images with convolutional neural networks. J Clin Med. 2022;11(11):3203. "
    "doi:10.3390/jcm11113203"
)
RESUNET_PAPER = (
    "Zheng G, Jiang Y, Shi C, et al. Deep learning algorithms to segment and quantify the "
    "choroidal thickness and vasculature in swept-source optical coherence tomography images. "
    "J Innov Opt Health Sci. Published online 23 December 2020."
)
TRAINING_DATA = (
    "Li J, Jin P, Zhu J, et al. Multi-scale GCN-assisted two-stage network for joint segmentation "
    "of retinal layers and discs in peripapillary OCT images. Biomed Opt Express. "
    "2021;12(4):2204-2220. doi:10.1364/BOE.417212 (training data)",
    "Hughes Cano JA, Olivares Pinto U, Thébault S. Dataset of eye fundus and OCT images for the "
    "study of diabetic macular edema and diabetic retinopathy. "
    "https://github.com/Traslational-Visual-Health-Laboratory/OCT-AND-EYE-FUNDUS-DATASET "
    "(training data)",
    "Kermany D, Zhang K, Goldbaum M. Labeled optical coherence tomography (OCT) and chest X-ray "
    "images for classification. Mendeley Data; 2018. (training data)",
)


class NetworkOptions(Options):
    weights: Path | None = Field(None, description="A weight file in place of the shipped one.")
    mirror: Literal["auto", "always", "never"] = Field(
        "auto",
        description="Also look at each frame's mirror image, at twice the time; auto does "
        "where there are few frames and only one network.",
    )


class NetworkStep(Step):
    """A step that loads shipped weights, or the file that its option `weights` names."""

    @property
    def weights_path(self) -> Path:
        return self.options.weights or get_shipped_weights_path(self.name)

    @cached_property
    def header(self) -> Header:
        return read_header(self.weights_path, self.name)

    def files(self, source: Path) -> Sequence[Path]:
        return [self.weights_path]

    def check(self, runtime: Runtime) -> None:
        read_header(self.weights_path, self.name)
        if runtime.device not in ("auto", "cpu"):
            from choroidkit_estimators.networks.devices import select_device

            select_device(runtime.device)

    def uses_gpu(self, runtime: Runtime) -> bool:
        # Importing torch takes a second, and the version of a CPU-only build ends in "+cpu".
        if runtime.device == "cpu" or (
            runtime.device == "auto" and "+cpu" in metadata.version("torch")
        ):
            return False
        from choroidkit_estimators.networks.devices import CPU, select_device

        return select_device(runtime.device) != CPU

    def describe_weights(self) -> str:
        custom_path = self.options.weights
        if custom_path is None:
            return "the weights distributed with choroidkit"
        # Every training run uses the same file name, so the hash identifies the weights.
        return f"custom weights ({custom_path.name}, SHA-256 {file_hash(custom_path)[:12]})"


class _NetworkEstimator(NetworkStep, Estimator):
    options_model = NetworkOptions

    @property
    def max_auto_flip_frames(self) -> int:
        """The largest frame count at which `mirror = "auto"` applies flip augmentation.

        With more frames, averaging across frames serves the same purpose.
        """
        return 32

    def should_flip(self, scan: Scan) -> bool:
        mode = self.options.mirror
        return mode == "always" or (
            mode == "auto" and len(scan.frames) <= self.max_auto_flip_frames
        )

    def get_convention_offset_um(self) -> float:
        return self.header.calibration.convention_offset_um

    def describe_calibration(self) -> str:
        if scan_count := self.header.provenance.get("calibration_b_scans"):
            return (
                f"It was calibrated on {scan_count} labelled B-scans, which changed its thickness "
                f"by {-self.get_convention_offset_um():+.1f} µm."
            )
        if self.header.provenance.get("calibrated", True):
            return "Its uncertainty was scaled to hold the labels of scans it was not trained on."
        return "Its uncertainty was not calibrated, as there were too few labelled scans."


class ResUNetEstimator(_NetworkEstimator):
    name = "resunet"
    version = "7"
    summary = "A residual U-Net finds the boundaries and the fovea. The default."
    gives = ("boundaries", "fovea")
    is_default = True
    cross_check_method = "direct"
    citations = (RESUNET_PAPER, *TRAINING_DATA)

    @property
    def has_csi_net(self) -> bool:
        spec = self.header.network
        return isinstance(spec, ResUNetSpec) and spec.csi_net

    @property
    def max_auto_flip_frames(self) -> int:
        # The CSI network already provides a second prediction.
        return 0 if self.has_csi_net else 8

    def methods_text(self) -> str:
        refinement = (
            ", and the interface refined by a second one on the image flattened along the membrane,"
            if self.has_csi_net
            else ""
        )
        return (
            "Bruch's membrane and the choroid-sclera interface were located by a "
            f"residual U-Net (after Zheng et al.){refinement} with {self.describe_weights()}; "
            "A-scans in which the interface was uncertain counted as hidden. "
            f"{self.describe_calibration()}"
        )

    def estimate(self, scan: Scan, runtime: Runtime) -> Estimate:
        from choroidkit_estimators.networks.resunet.inference import estimate_boundaries

        return _estimate_on_device(
            partial(estimate_boundaries, scan, self.weights_path, runtime, self.should_flip(scan)),
            runtime,
        )


class DirectEstimator(_NetworkEstimator):
    name = "direct"
    version = "4"
    summary = "A CNN reads thickness from patches, with no segmentation."
    citations = (DIRECT_PAPER, *TRAINING_DATA)

    def methods_text(self) -> str:
        return (
            "Choroidal thickness was estimated from the brightest patch of each strip of the "
            "B-scan by a convolutional network (after Rong et al.) with "
            f"{self.describe_weights()}; patches that did not hold the whole choroid were "
            f"left out. {self.describe_calibration()}"
        )

    def estimate(self, scan: Scan, runtime: Runtime) -> Estimate:
        return self._run_network(scan, runtime, self.should_flip(scan))

    def estimate_roughly(self, scan: Scan, runtime: Runtime) -> Estimate:
        return self._run_network(scan, runtime, self.options.mirror == "always")

    def _run_network(self, scan: Scan, runtime: Runtime, flip_augmentation: bool) -> Estimate:
        from choroidkit_estimators.networks.direct.inference import estimate_thickness

        return _estimate_on_device(
            partial(estimate_thickness, scan, self.weights_path, runtime, flip_augmentation),
            runtime,
        )


NETWORK_ESTIMATORS = {step.name: step for step in (ResUNetEstimator, DirectEstimator)}


def _estimate_on_device(infer: Callable[["torch.device"], Estimate], runtime: Runtime) -> Estimate:
    from choroidkit_estimators.networks.devices import run_on_device

    estimate, device = run_on_device(runtime.device, infer)
    return replace(estimate, device=device)
