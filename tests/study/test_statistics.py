"""`compare` and `evaluate`, against published tables, another library and known errors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import builders
import choroidkit
from choroidkit.study.stats.agreement import (
    PairedMeasurements,
    compute_agreement_rows,
    compute_auroc,
    compute_icc,
)
from choroidkit.study.stats.group_tests import compute_ci_half_width, compute_group_difference
from choroidkit.testing import phantom


def get_statistics(rows, measure):
    return {row["statistic"]: row["value"] for row in rows if row["measure"] == measure}


def write_table(name, values, subjects=None):
    frame = pd.DataFrame({"scan": range(len(values)), "thickness_um": values})
    (frame if subjects is None else frame.assign(subject=subjects)).to_csv(name, index=False)
    return name


def test_icc_matches_shrout_and_fleiss():
    ratings = np.array(
        [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    )
    assert list(compute_icc(ratings).values()) == pytest.approx([0.17, 0.29, 0.71], abs=0.005)


def test_limits_match_bland_and_altmans_peak_flow_data():
    wright = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
    mini = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]
    statistics = get_statistics(
        choroidkit.compare(write_table("mini.csv", mini), write_table("wright.csv", wright)),
        "thickness_um",
    )
    assert (statistics["mean_error"], statistics["sd_of_error"]) == pytest.approx(
        (-2.1, 38.8), abs=0.05
    )
    assert (statistics["lower_limit"], statistics["upper_limit"]) == pytest.approx(
        (-78.1, 73.9), abs=0.05
    )


def test_statistics_match_independent_libraries(cli):
    import pingouin

    rng = np.random.default_rng(3)
    first = rng.normal(260, 80, 40)
    second = first + rng.normal(6, 15, 40)
    statistics = get_statistics(
        cli.json("compare", write_table("a.csv", first), write_table("b.csv", second)).rows,
        "thickness_um",
    )
    long_table = pd.DataFrame(
        {"scan": [*range(40)] * 2, "rater": np.repeat([0, 1], 40), "value": [*first, *second]}
    )
    expected = pingouin.intraclass_corr(long_table, "scan", "rater", "value")["ICC"][:3]
    assert [statistics[f"icc_{form}_1"] for form in (1, 2, 3)] == pytest.approx(
        list(expected), abs=1e-6
    )
    assert statistics["pearson_r"] == pytest.approx(stats.pearsonr(first, second).statistic)
    assert statistics["paired_t_p"] == pytest.approx(
        stats.ttest_rel(first, second).pvalue, rel=1e-5
    )
    assert statistics["cov"] == pytest.approx(
        np.sqrt(np.var([first, second], axis=0, ddof=1).mean()) / np.mean([first, second])
    )
    assert Path("choroidkit-comparison/plots/thickness_um.png").stat().st_size > 10_000
    scores, positive = first.round(-1), second > 270
    u_statistic = stats.mannwhitneyu(scores[positive], scores[~positive]).statistic
    assert compute_auroc(scores, positive) == pytest.approx(
        u_statistic / positive.sum() / (~positive).sum()
    )


def test_repeated_scans_of_one_subject_do_not_narrow_interval():
    errors = np.random.default_rng(0).normal(0, 10, 12)

    def compute_interval_width(copies):
        subjects = np.repeat(range(12), copies)
        rows = choroidkit.compare(
            write_table("a.csv", 250.0 + subjects, subjects),
            write_table("b.csv", 250 + subjects + errors[subjects]),
        )
        return next(row["high"] - row["low"] for row in rows if row["statistic"] == "mean_error")

    assert compute_interval_width(20) == pytest.approx(compute_interval_width(1), rel=0.01)
    assert compute_interval_width(1) == pytest.approx(
        np.ptp(stats.ttest_1samp(errors, 0).confidence_interval())
    )


def simulate_eyes(rng, subject_count):
    """Return each eye's subject index and error. Fellow eyes correlate; a fifth are missing."""
    subject_indices = np.repeat(np.arange(subject_count), 2)
    subject_indices = subject_indices[
        (np.arange(len(subject_indices)) % 2 == 0) | (rng.random(len(subject_indices)) > 0.4)
    ]
    subject_errors = rng.normal(0, 9, subject_count)[subject_indices]
    return subject_indices, subject_errors + rng.normal(0, 4, len(subject_indices))


@pytest.mark.parametrize("subject_count", [6, 12, 50])
@pytest.mark.parametrize("design", ["mean", "two arms", "adjusted", "fellow eyes"])
def test_summary_intervals_have_nominal_coverage_at_small_n(design, subject_count):
    rng, covered = np.random.default_rng(subject_count), []
    for _ in range(400):
        subject_indices, errors = simulate_eyes(rng, subject_count)
        in_second = (
            np.diff(subject_indices, prepend=-1) == 0
            if design == "fellow eyes"
            else subject_indices % 2 == 1
        )
        ages = (rng.normal(0, 1, subject_count)[subject_indices] + 0.5 * in_second)[:, None]
        ages = ages[:, : int(design == "adjusted")]
        values = 20 * in_second + errors * (1 + 0.5 * in_second) + 10 * ages.sum(1)
        if design == "mean":
            covered.append(abs(errors.mean()) <= compute_ci_half_width(subject_indices, errors))
        elif (
            in_second.any()
            and (
                difference := compute_group_difference(subject_indices, in_second, values, ages)
            ).low
            is not None
        ):
            covered.append(difference.low <= 20 <= difference.high)
    assert len(covered) > 350 and 0.915 <= np.mean(covered) <= 0.995


@pytest.mark.parametrize("subject_count", [6, 12, 50])
def test_agreement_intervals_have_nominal_coverage_and_match_t_test(subject_count):
    rng, covered = np.random.default_rng(subject_count), []
    true_values = {"mean_error": 5, "sd_of_error": 97**0.5, "icc_3_1": 3600 / (3600 + 97 / 2)}
    for _ in range(200):
        subject_indices, errors = simulate_eyes(rng, subject_count)
        eyes = rng.normal(250, 60, subject_count)[subject_indices]
        agreement_rows = compute_agreement_rows(
            "", PairedMeasurements(eyes - errors / 2, eyes + errors / 2 + 5, subject_indices)
        )
        rows = {row["statistic"]: row for row in agreement_rows}
        covered.append(
            [
                rows[name]["low"] <= value <= rows[name]["high"]
                for name, value in true_values.items()
            ]
        )
        assert rows["mean_error"]["low"] <= 0 or rows["paired_t_p"]["value"] <= 0.05
    assert np.mean(covered, 0).min() >= 0.89


def test_compare_prints_short_table_and_writes_pairs(cli, read_output_table):
    lines = [
        f"{scan},{region},{200 + 9 * scan}"
        for scan in range(4)
        for region in ("whole", "outer-nasal")
    ]
    Path("a.csv").write_text("\n".join(["scan,region,thickness_um", *lines]))
    changed_lines = (f"{line}.5".replace("0,whole", "0,Whole") for line in lines)
    Path("b.csv").write_text("\n".join(["scan,region,thickness_um", *changed_lines]))
    assert len(cli("compare", "b.csv", "a.csv").stdout.strip().splitlines()) == 3
    assert [row["difference"] for row in read_output_table("pairs", "choroidkit-comparison")] == [
        "-0.5"
    ] * 8
    assert {row["n"] for row in read_output_table("agreement", "choroidkit-comparison")} == {"4"}


def test_compare_rejects_duplicate_keys_and_lists_unmatched_rows(cli, read_output_table):
    Path("a.csv").write_text("id,eye,cvi\n1,R,0.60\n1,L,0.62\n2,R,0.7\n3,R,0.5\n")
    Path("b.csv").write_text("ID;Eye;CVI\n1;R;0,61\n1;L;0,65\n2;R;\n4;R;0,5\n")
    rejected = cli("compare", "a.csv", "b.csv", "--on", "id")
    assert rejected.exit_code == 2 and "row 3: duplicate key" in rejected.stderr
    outcome = cli.json("compare", "a.csv", "b.csv", "--on", "id,eye")
    statistics = get_statistics(outcome.rows, "cvi")
    assert (statistics["mean_error"], statistics["coverage"]) == pytest.approx((0.02, 2 / 3))
    assert [row["id"] for row in read_output_table("unmatched", "choroidkit-comparison")] == [
        "3",
        "4",
    ]
    assert "Unmatched: b.csv, row 5" in outcome.stderr


@pytest.fixture
def manifest():
    """Each file's CSI contour is 3 px too deep, and is missing in a quarter of the columns."""
    lines = ["image,label,subject"]
    for index in range(4):
        line = phantom(200 + 40 * index, seed=index)
        csi = line.truth.csi + 3
        csi[:, :140] = 0
        builders.write_topcon(
            f"{index}.fda",
            line.pixels,
            contours=[("MULTILAYERS_7", line.truth.bm), ("MULTILAYERS_10", csi)],
        )
        label = np.zeros((400, 560, 3), np.uint8)
        label[line.mask[0]], label[:20] = (255, 0, 0), (0, 0, 255)
        lines.append(f"{index}.fda,{builders.write_image(f'{index}.png', label)},{index}")
    Path("manifest.csv").write_text("\n".join(lines))
    return "manifest.csv"


def test_evaluate_reports_a_known_error(cli, manifest):
    ambiguous = cli("evaluate", manifest, "--method", "device")
    assert (
        ambiguous.exit_code == 2
        and "#0000ff, #ff0000" in ambiguous.stderr
        and "--choroid-label" in ambiguous.stderr
    )
    rows = cli.json("evaluate", manifest, "--method", "device", "--choroid-label", "#ff0000").rows
    assert get_statistics(rows, "columns")["coverage"] == 0.75
    for measure in ("thickness_um", "patch_thickness_um", "csi_um"):
        assert (
            get_statistics(rows, measure)["mae"],
            get_statistics(rows, measure)["mean_error"],
        ) == (12, 12)
    assert (
        get_statistics(rows, "thickness_px")["within_5_px"]
        == get_statistics(rows, "csi_um")["share_0_to_20_um"]
        == 1
    )
    assert get_statistics(rows, "choroid")["dice"] == pytest.approx(
        np.mean([2 * t / (2 * t + 3) for t in (50, 60, 70, 80)])
    )
    assert get_statistics(rows, "tca_mm2")["mean_error"] == pytest.approx(3 * 420 * 48e-6)
    assert {"cvi.png", "la_mm2.png", "thickness_um.png"} <= {
        path.name for path in Path("choroidkit-evaluation/plots").iterdir()
    }


def test_evaluate_accepts_curve_labels_and_method_without_boundaries(line_phantom):
    builders.write_image("a.png", line_phantom.pixels[0])
    pd.DataFrame({"column": range(100, 560), "BM": 180, "CSI": 250}).to_csv("a.csv", index=False)
    Path("manifest.csv").write_text("image,curves,axial_um,lateral_um\na.png,a.csv,4,12\n")
    rows = choroidkit.evaluate("manifest.csv", method="direct")
    assert get_statistics(rows, "thickness_um")["mae"] < 25 and not get_statistics(rows, "choroid")
    assert get_statistics(rows, "columns")["coverage"] == 1
