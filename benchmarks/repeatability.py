"""Repeatability between real scans: the crossed foveal lines of a visit, and their changes."""

import csv
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import choroidkit

LARGE_DIFFERENCE_UM = 50


def read_list_rows(data_directory, split):
    """Return the rows of `cirrus/list.csv` in `split`, with absolute paths."""
    with (data_directory / "cirrus/list.csv").open(newline="") as file:
        return [
            row | {"path": (data_directory / "cirrus" / row["path"]).absolute()}
            for row in csv.DictReader(file)
            if row["split"] == split
        ]


def quantify_rows(list_rows, directory, **settings):
    with (directory / "list.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(list_rows[0]))
        writer.writeheader()
        writer.writerows(list_rows)
    return choroidkit.quantify(directory / "list.csv", out=directory / "out", **settings)


@cache
def measure_crossed_lines(data_directory):
    with TemporaryDirectory() as name:
        list_rows = read_list_rows(data_directory, "check")
        return list(quantify_rows(list_rows, Path(name), cvi=True, vessels=True))


def pair_rows(rows, region, key_columns=("subject", "visit")):
    """Return the two rows of `region` for each key that has a horizontal and a vertical line."""
    rows_by_key = defaultdict(list)
    for row in rows:
        if row["region"] == region:
            rows_by_key[tuple(row[name] for name in key_columns)].append(row)
    return [pair for pair in rows_by_key.values() if len(pair) == 2]


def select_usable_pairs(pairs, measure):
    def is_usable(row):
        has_value = row.get(measure) is not None
        return has_value and choroidkit.is_usable(row["status"], row["issues"], None, measure)

    return [pair for pair in pairs if all(map(is_usable, pair))]


def collect_values(pairs, column):
    """Return an array of shape (pairs, 2)."""
    return np.array([[row[column] for row in pair] for pair in pairs], float)


def compute_interval_coverage(pairs, measure, high_column):
    """Return the fraction of differences within the root sum of squares of the half-widths."""
    values = collect_values(pairs, measure)
    half_widths = collect_values(pairs, high_column) - values
    return np.mean(np.ptp(values, axis=1) <= np.hypot(*half_widths.T))


def check_repeats(data_directory):
    """Compare the horizontal and the vertical line of each visit, which cross at the fovea."""
    rows = measure_crossed_lines(data_directory)
    all_pairs = pair_rows(rows, "subfoveal")
    pairs = select_usable_pairs(all_pairs, "thickness_um")
    differences = np.ptp(collect_values(pairs, "thickness_um"), axis=1)
    coverage = compute_interval_coverage(pairs, "thickness_um", "thickness_high_um")
    print(
        f"subfoveal: {len(pairs)} of {len(all_pairs)} pairs both ok; mean difference "
        f"{differences.mean():.1f} um; {(differences > LARGE_DIFFERENCE_UM).sum()} over "
        f"{LARGE_DIFFERENCE_UM} um; intervals hold {coverage:.0%}"
    )
    for measure in ("thickness_um", "cvi", "vessel_fraction"):
        values = collect_values(select_usable_pairs(pair_rows(rows, "central"), measure), measure)
        print(
            f"central {measure}: {len(values)} pairs; mean difference "
            f"{np.ptp(values, axis=1).mean():.3f}; SD between scans {values.std():.3f}; "
            f"r {np.corrcoef(values.T)[0, 1]:.2f}"
        )


def measure_changes(list_rows):
    """Return the rows of `change` between the visits after surgery, when the hole has closed."""
    list_rows = [row | {"eye": "right"} for row in list_rows if row["visit"] != "baseline"]
    scan_counts = Counter(row["subject"] for row in list_rows)
    with TemporaryDirectory() as name:
        followed_rows = [row for row in list_rows if scan_counts[row["subject"]] > 2]
        return choroidkit.change(quantify_rows(followed_rows, Path(name)))


def check_real_changes(data_directory):
    """Compare each change along the horizontal line with the same change along the vertical."""
    rows = measure_changes(read_list_rows(data_directory, "check"))
    for region in ("subfoveal", "central"):
        all_pairs = pair_rows(rows, region, ("subject", "baseline", "visit"))
        pairs = select_usable_pairs(all_pairs, "change_um")
        changes = collect_values(pairs, "change_um")
        half_widths = collect_values(pairs, "change_high_um") - changes
        print(
            f"{region}: {len(pairs)} of {len(all_pairs)} pairs both ok; mean difference "
            f"{np.ptp(changes, axis=1).mean():.1f} um; median half-width "
            f"{np.median(half_widths):.1f} um; intervals hold "
            f"{compute_interval_coverage(pairs, 'change_um', 'change_high_um'):.0%}"
        )
