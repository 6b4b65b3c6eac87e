"""Histograms of the cohort's metrics, for the overview page."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from choroidkit.data.geometry import is_same_pixel_size
from choroidkit.figures.number_format import format_value
from choroidkit.reporting.overview import Metric, Overview, OverviewEntry

# Pixel sizes within this fraction of a cluster's smallest size belong to that cluster.
_PIXEL_SIZE_TOLERANCE = 0.3


def build_histograms(overview: Overview) -> Iterator[dict[str, Any]]:
    """Yield a histogram for each metric and each group of at least 2 comparable scans."""
    for metric in (metric for metric in overview.metrics if metric.measure != "coverage"):
        entries = [entry for entry in overview.entries if metric in entry.metrics]
        groups = defaultdict(list)
        for entry, group_key in zip(entries, _iter_group_keys(entries, metric), strict=True):
            groups[group_key].append(entry.metrics[metric])
        is_varying = [len(set(key_parts)) > 1 for key_parts in zip(*groups, strict=True)]
        for group_key, values in sorted(groups.items()):
            if len(values) > 1:
                labels = (
                    text for text, differs in zip(group_key, is_varying, strict=True) if differs
                )
                yield _build_histogram(metric, ", ".join(labels), values)


def _iter_group_keys(entries: Sequence[OverviewEntry], metric: Metric) -> Iterator[tuple[str, ...]]:
    """Yield each entry's method and pattern and, for CVI, its protocol and pixel size."""
    axial_clusters, lateral_clusters = (
        _group_pixel_sizes(entry.pixel_um[axis] for entry in entries) for axis in (0, 1)
    )
    for entry in entries:
        group_key: tuple[str, ...] = entry.metadata["Method"], entry.metadata["Pattern"]
        if metric.measure == "cvi":
            axial_um = axial_clusters[entry.pixel_um[0]]
            lateral_um = lateral_clusters[entry.pixel_um[1]]
            size_label = f"pixels about {axial_um:.2g} by {lateral_um:.2g} µm"
            group_key += (
                entry.cvi_protocol or "",
                size_label if all(entry.pixel_um) else "pixel size unknown",
            )
        yield group_key


def _group_pixel_sizes(sizes: Iterable[float]) -> dict[float, float]:
    """Map each of `sizes` to the smallest size in its cluster."""
    cluster_sizes, smallest = {}, 0.0
    for size in sorted(set(sizes)):
        if not is_same_pixel_size(size, smallest, _PIXEL_SIZE_TOLERANCE):
            smallest = size
        cluster_sizes[size] = smallest
    return cluster_sizes


def _build_histogram(metric: Metric, group_label: str, values: Sequence[float]) -> dict[str, Any]:
    counts, edges = np.histogram(values, int(np.clip(2 * len(values) ** 0.5, 8, 30)))
    statistics = (edges[0], edges[-1], *np.quantile(values, [0.25, 0.5, 0.75]))
    formatted = [format_value(metric.measure, float(value)) for value in statistics]
    return {
        "title": metric.title,
        "group_label": group_label,
        "bars": [(int(count), round(100 * count / counts.max(), 1)) for count in counts],
        "limits": formatted[:2],
        "quartiles": formatted[2:],
        "count": len(values),
    }
