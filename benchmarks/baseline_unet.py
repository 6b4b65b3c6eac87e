"""Print the time per B-scan, in ms, of an untrained textbook U-Net of Choroidalyzer's shape."""

import itertools
import statistics
import sys
import time

import torch
from torch import nn

WIDTHS = (8, 16, 32, 64, 64, 64, 64, 64)


def build_conv_block(in_channels, out_channels):
    layers = []
    for width in (in_channels, out_channels):
        layers += [
            nn.Conv2d(width, out_channels, 3, padding=1),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers)


class BaselineUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(
            itertools.starmap(build_conv_block, itertools.pairwise((1, *WIDTHS)))
        )
        self.channel_reducers = nn.ModuleList(
            nn.Conv2d(width, width // 2, 1) for width in WIDTHS[1:]
        )
        self.up = nn.ModuleList(
            build_conv_block(fine + coarse // 2, fine)
            for fine, coarse in itertools.pairwise(WIDTHS)
        )
        self.head = nn.Conv2d(WIDTHS[0], 3, 1)

    def forward(self, features):
        skips = []
        for index, down in enumerate(self.down):
            features = down(nn.functional.max_pool2d(features, 2) if index else features)
            skips.append(features)
        for skip, reducer, up in reversed(
            list(zip(skips, self.channel_reducers, self.up, strict=False))
        ):
            upsampled = nn.functional.interpolate(
                reducer(features), scale_factor=2, mode="bilinear"
            )
            features = up(torch.cat([skip, upsampled], 1))
        return self.head(features)


if __name__ == "__main__":
    memory_format = (
        torch.channels_last if sys.argv[1] == "channels-last" else torch.contiguous_format
    )
    network = BaselineUNet().eval().to(memory_format=memory_format)
    image = torch.rand(1, 1, 768, 768).to(memory_format=memory_format)
    durations_s = []
    with torch.inference_mode():
        for _ in range(12):
            start = time.perf_counter()
            network(image)
            durations_s.append(time.perf_counter() - start)
    print(1000 * statistics.median(durations_s[2:]))
