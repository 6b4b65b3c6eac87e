"""Minimum-cost smooth paths across a batch of images, by dynamic programming."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from choroidkit import Array


def find_shortest_paths(costs: Array, max_step: int, step_penalty: float) -> Array:
    """Return the paths' rows (image, column), for `costs` (column, row, image).

    A step of n rows between adjacent columns, up to `max_step`, costs `step_penalty` * n ** 2.
    """
    column_count, row_count, image_count = costs.shape
    offsets = np.arange(2 * max_step + 1)
    penalty = (step_penalty * (offsets - max_step) ** 2).astype(costs.dtype)[:, None]
    totals = np.full((column_count, row_count + 2 * max_step, image_count), np.inf, costs.dtype)
    totals[0, max_step:-max_step] = costs[0]
    # A view of `totals` with the axes (column, step, destination row, image).
    shifted = sliding_window_view(totals, row_count, 1).swapaxes(2, 3)
    for column in range(1, column_count):
        candidate_costs = shifted[column - 1] + penalty[:, None]
        totals[column, max_step:-max_step] = candidate_costs.min(0) + costs[column]

    image_indices, path = np.arange(image_count), [totals[-1, max_step:-max_step].argmin(0)]
    for column in range(column_count - 2, -1, -1):
        predecessor_costs = totals[column][path[-1] + offsets[:, None], image_indices] + penalty
        path.append(path[-1] + predecessor_costs.argmin(0) - max_step)
    return np.stack(path[::-1], 1)
