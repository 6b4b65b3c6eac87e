"""A small U-Net that scores each pixel of the choroid as lumen."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from choroidkit_estimators.networks.resunet.model import ResidualBlock, build_conv_bn
from choroidkit_estimators.networks.specs import VesselSpec


class VesselNet(nn.Module):
    def __init__(self, spec: VesselSpec) -> None:
        super().__init__()
        self.spec = spec
        width_pairs = list(pairwise(spec.widths))
        self.stem = build_conv_bn(2, spec.widths[0], 4, 2)
        self.down = nn.ModuleList(build_conv_bn(fine, coarse, 4, 2) for fine, coarse in width_pairs)
        self.encode = nn.ModuleList(ResidualBlock(coarse) for _, coarse in width_pairs)
        self.up = nn.ModuleList(build_conv_bn(coarse, fine, 1) for fine, coarse in width_pairs)
        self.decode = nn.ModuleList(build_conv_bn(fine, fine) for fine, _ in width_pairs)
        self.scores = nn.Conv2d(spec.widths[0], 4, 3, padding=1)

    def forward(self, inputs: Tensor) -> tuple[Tensor]:
        """Map (batch, intensity/mask, row, column) to lumen logits (batch, row, column)."""
        skips = [self.stem(inputs).relu_()]
        for down, encode in zip(self.down, self.encode, strict=True):
            skips.append(encode(down(skips[-1]).relu_()))
        features = skips.pop()
        for level in reversed(range(len(skips))):
            upsampled = functional.interpolate(self.up[level](features), scale_factor=2.0)
            features = self.decode[level](upsampled + skips[level]).relu_()
        return (functional.pixel_shuffle(self.scores(features), 2)[:, 0].float(),)
