"""A residual U-Net that scores every row of every column as ILM, BM and CSI."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from choroidkit_estimators.networks.specs import CSI_WINDOW_ROWS, ResUNetSpec

BOUNDARIES = ("ilm", "bm", "csi")
# Binary outputs per column bin: upright retina, choroid below it, CSI visible, fovea.
FLAGS = ("retina", "present", "visible", "fovea")


def build_conv_bn(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    padding = (kernel_size - stride + 1) // 2
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = build_conv_bn(width, width)
        self.second = build_conv_bn(width, width)

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = self.second(self.first(features).relu_())
        return residual.add_(features).relu_()


class LateralContext(nn.Module):
    """Dilated 1-D convolutions over column features: a wide lateral receptive field at low cost."""

    def __init__(self, in_channels: int, width: int, out_channels: int) -> None:
        super().__init__()
        self.enter = nn.Conv1d(in_channels, width, 1)
        self.steps = nn.ModuleList(
            nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
            for dilation in (1, 2, 4)
        )
        self.leave = nn.Conv1d(width, out_channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.enter(features).relu()
        for layer in self.steps:
            hidden = hidden + layer(hidden).relu()
        output: Tensor = self.leave(hidden)
        return output


class UNetBackbone(nn.Module):
    """The U-Net's encoder and decoder, without output heads."""

    def __init__(self, spec: ResUNetSpec) -> None:
        super().__init__()
        top_width, bottom_width = spec.widths[0], spec.widths[-1]
        width_pairs = list(pairwise(spec.widths))
        self.stem = build_conv_bn(
            1, top_width, 2 * spec.stride if spec.stride > 1 else 3, spec.stride
        )
        self.encode = nn.ModuleList(ResidualBlock(fine) for fine, _ in width_pairs)
        # An even kernel size keeps each output pixel centred on the pixels that it replaces.
        self.down = nn.ModuleList(build_conv_bn(fine, coarse, 4, 2) for fine, coarse in width_pairs)
        self.bottom = nn.ModuleList(ResidualBlock(bottom_width) for _ in range(spec.bottom_blocks))
        self.context = LateralContext(bottom_width, 48, bottom_width) if spec.row_context else None
        self.up = nn.ModuleList(build_conv_bn(coarse, fine, 1) for fine, coarse in width_pairs)
        self.decode = nn.ModuleList(ResidualBlock(fine) for fine, _ in width_pairs)

    def extract_features(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the decoder's output and the bottleneck's, for the stem's `features`."""
        skips = []
        for encode, down in zip(self.encode, self.down, strict=True):
            skips.append(encode(features))
            features = down(skips[-1]).relu_()
        for index, block in enumerate(self.bottom):
            features = block(features)
            if index == 0 and self.context is not None:
                features = features + self.context(features.amax(2)).unsqueeze(2)
        coarse = features
        for level in reversed(range(len(skips))):
            upsampled = functional.interpolate(self.up[level](features), scale_factor=2.0)
            features = self.decode[level](upsampled.add_(skips[level]))
        return features, coarse


class CSINet(UNetBackbone):
    """Predicts only the CSI, from an image flattened along BM."""

    def __init__(self, spec: ResUNetSpec) -> None:
        super().__init__(spec)
        # A learned positional embedding of the depth below BM.
        self.depth = nn.Parameter(torch.zeros(1, spec.widths[0], CSI_WINDOW_ROWS // spec.stride, 1))
        self.rows = nn.Conv2d(spec.widths[0], spec.stride, 1)

    def forward(self, images: Tensor) -> Tensor:
        """Map (batch, 1, row, column) `images` to log-probabilities (batch, row, bin)."""
        features, _ = self.extract_features((self.stem(images) + self.depth).relu_())
        with torch.autocast(images.device.type, enabled=False):
            scores: Tensor = self.rows(features.float())
            return scores.transpose(1, 2).flatten(1, 2).log_softmax(1)


class ResUNet(UNetBackbone):
    def __init__(self, spec: ResUNetSpec) -> None:
        super().__init__(spec)
        self.spec = spec
        top_width, bottom_width = spec.widths[0], spec.widths[-1]
        self.rows = nn.Conv2d(top_width, len(BOUNDARIES) * spec.stride, 1)
        self.summary = nn.Conv1d(bottom_width, 32, 1)
        self.flags = LateralContext(len(BOUNDARIES) * (top_width + 1) + 32, 48, len(FLAGS))
        self.csi_net = CSINet(spec) if spec.csi_net else None

    def add_csi_net(self) -> None:
        """Add a CSI network, initialised from this network's backbone and CSI head."""
        self.csi_net, state = CSINet(self.spec), self.state_dict()
        state |= {name: state[name][-self.spec.stride :] for name in ("rows.weight", "rows.bias")}
        self.csi_net.load_state_dict(state, strict=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return log-probabilities (batch, boundary, row, bin) and flag logits (batch, flag, bin).

        `images` is (batch, 1, row, column). A bin is `stride` columns wide; rows keep their full
        resolution.
        """
        features, coarse = self.extract_features(self.stem(images).relu_())
        summary = self.summary(coarse.amax(2))
        with torch.autocast(images.device.type, enabled=False):
            return self._apply_heads(features.float(), summary.float())

    def _apply_heads(self, features: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        batch_size, _, height, bin_count = features.shape
        scores = self.rows(features).reshape(batch_size, len(BOUNDARIES), -1, height, bin_count)
        log_probabilities = scores.transpose(2, 3).flatten(2, 3).log_softmax(2)
        # The flag head takes the features at each predicted boundary, and its peak probability.
        probabilities = (
            log_probabilities.detach().clamp(min=-30).exp().unflatten(2, (height, -1)).sum(3)
        )
        boundary_features = torch.einsum("nbhw,nchw->nbcw", probabilities, features).flatten(1, 2)
        summary = functional.interpolate(summary, size=bin_count, mode="linear")
        return log_probabilities, self.flags(
            torch.cat([boundary_features, probabilities.amax(2), summary], 1)
        )
