"""The shortest-path search of the graph estimator."""

import itertools

import numpy as np

from choroidkit_estimators.shortest_path import find_shortest_paths


def test_shortest_paths_match_exhaustive_search():
    costs = np.random.default_rng(0).random((5, 6, 4), np.float32)
    shortest_paths = find_shortest_paths(costs, 2, 0.05)
    all_paths = np.array(
        [path for path in itertools.product(range(6), repeat=5) if np.abs(np.diff(path)).max() <= 2]
    )
    total_costs = costs[np.arange(5), all_paths].sum(1) + 0.05 * (np.diff(all_paths) ** 2).sum(
        1, keepdims=True
    )
    assert all_paths[total_costs.argmin(0)].tolist() == shortest_paths.tolist()
