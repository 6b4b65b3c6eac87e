"""A CNN of seven convolutions that regresses a patch's mean choroidal thickness."""

import torch
from torch import Tensor, nn

from choroidkit_estimators.networks.specs import DirectSpec

# Grid rows per unit of the thickness output, which keeps the targets near 1 for training.
ROWS_PER_UNIT = 20.0


class DirectCNN(nn.Module):
    def __init__(self, spec: DirectSpec) -> None:
        super().__init__()
        self.spec = spec
        layers: list[nn.Module] = []
        in_channels = 1
        for index, (width, dilation) in enumerate(zip(spec.widths, spec.dilations, strict=True)):
            conv = nn.Conv2d(
                in_channels,
                width,
                3,
                padding=(dilation, 1),
                dilation=(dilation, 1),
                bias=not spec.batch_norm,
            )
            nn.init.xavier_uniform_(conv.weight)
            layers.append(nn.Sequential(conv, nn.BatchNorm2d(width)) if spec.batch_norm else conv)
            if index % 2:
                layers.append(nn.MaxPool2d(2))
            layers.append(nn.ReLU(inplace=True))
            in_channels = width
        self.features = nn.Sequential(*layers)
        rows, columns = (side // 8 for side in spec.patch)
        self.output = nn.Linear(in_channels * rows * (1 if spec.share_columns else columns), 4)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return thickness in grid rows, its log expected error, and logits (patch, 2).

        `patches` is (patch, 1, row, column). The logits classify whether the patch contains
        choroid, and whether it contains the choroid's full depth.
        """
        features = self.features(patches).float()
        if self.spec.share_columns:
            features = features.mean(3)
        with torch.autocast(patches.device.type, enabled=False):
            output = self.output(features.flatten(1))
        return (output[:, 0] + 1) * ROWS_PER_UNIT, output[:, 1], output[:, 2:]


def extract_brightest_patches(strips: Tensor, spec: DirectSpec) -> tuple[Tensor, Tensor]:
    """Return the brightest window of each of `strips` (strip, row, column), and its top row."""
    height = spec.patch[0]
    # With `window_focus`, pad the bottom so that the window can also align to a low retina.
    padding = height // 2 if spec.window_focus else 0
    strips = nn.functional.pad(strips, (0, 0, 0, max(padding, height - strips.shape[1])))
    windows = strips.mean(2).unfold(1, height, spec.window_step)
    if spec.window_focus:
        focus_distance = torch.linspace(0, 1, height, device=strips.device) - spec.window_focus
        windows = windows * (1 - focus_distance.abs() / spec.window_focus).clamp(min=0)
    brightness = windows.sum(2)
    tops = brightness.argmax(1) * spec.window_step
    rows = tops[:, None] + torch.arange(height, device=strips.device)
    return strips[torch.arange(len(strips), device=strips.device)[:, None], rows], tops
