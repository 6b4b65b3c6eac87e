"""Sample batches that include pairs of repeat scans, for the repeat loss."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from choroidkit import LabelledBScan, UsageError
from choroidkit_training.augmentation.geometric import sample_warped_crop
from choroidkit_training.augmentation.photometric import mask_labels_below, randomise_intensity
from choroidkit_training.dataset.crop import Crop
from choroidkit_training.dataset.crop_sampler import CropSampler, stack_crops
from choroidkit_training.simulation.rng import RandomGenerator

# A stronger stretch would add more error than the difference between the scans of a pair.
_CHOROID_STRETCH = (0.7, 1.4)


def find_repeat_groups(examples: Sequence[LabelledBScan]) -> list[list[int]]:
    """Return the indices of each repeat group's scans with a fovea label, if it has two or more."""
    groups = defaultdict(list)
    for index, example in enumerate(examples):
        if example.repeat_group and example.fovea_column >= 0:
            groups[example.subject, example.repeat_group].append(index)
    return [indices for indices in groups.values() if len(indices) > 1]


class PairCropSampler(CropSampler):
    """Extends `sampler`, so that `fraction` of each batch is pairs from `groups` of its sources."""

    def __init__(
        self, sampler: CropSampler, groups: Sequence[Sequence[int]], fraction: float
    ) -> None:
        if not groups:
            raise UsageError(
                "[repeats] needs two training rows of one subject with the same repeat_group, "
                "each with a `fovea` in its curves"
            )
        super().__init__(sampler.sources, sampler.weights, sampler.settings, sampler.grid)
        self.groups, self.fraction = groups, fraction
        self.pair_settings = self.settings.model_copy(update={"choroid_stretch": _CHOROID_STRETCH})

    def sample_batch(self, crop_count: int, rng: RandomGenerator) -> tuple[Tensor, ...]:
        """Return the tensors of `CropSampler.sample_batch`, then `depth_rows` and `is_paired`.

        `depth_rows` is (paired crop, depth, column), with the crops of a pair adjacent. `is_paired`
        is a mask (crop, 1), which still selects those crops after batches are concatenated.
        """
        pair_count = max(1, int(crop_count * self.fraction / 2))
        pairs = [rng.sample(rng.choice(self.groups), 2) for _ in range(pair_count)]
        crops = [self._sample_paired_crop(index, rng) for pair in pairs for index in pair]
        depth_rows = torch.stack([crop.depth_rows for crop in crops if crop.depth_rows is not None])
        crops += [self.sample_crop(rng) for _ in range(crop_count - len(crops))]
        is_paired = torch.arange(len(crops))[:, None] < len(depth_rows)
        return *stack_crops(crops, rng), depth_rows, is_paired

    def _sample_paired_crop(self, source_index: int, rng: RandomGenerator) -> Crop:
        crop = sample_warped_crop(self.sources[source_index], self.pair_settings, self.grid, rng)
        if self.settings.photometric:
            randomise_intensity(crop, rng, add_speckle=rng.sample_bernoulli(0.5))
        mask_labels_below(crop, len(crop.image), self.grid.axial_um)
        crop.curves[0, crop.curves[0] < 0] = torch.nan
        return crop
