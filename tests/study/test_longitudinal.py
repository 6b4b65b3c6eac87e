"""Change between visits: alignment, visit order and repeatability."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import builders
import choroidkit
from choroidkit.plugin.registry import get_registry
from choroidkit.study.visits import sort_visits
from cohorts import filter_rows, make_uniform_scan, quantify_cohort


def make_visit_rows(thicknesses, shifts=(0, 0, 0), **cells):
    return [
        {"subject": "a", "eye": "OD", "visit": f"month {6 * index}", **cells}
        | {"scan": make_uniform_scan(lambda x, y, t=thickness: t + 15 * x, 0, shift)}
        for index, (thickness, shift) in enumerate(zip(thicknesses, shifts, strict=False))
    ]


def test_change_of_aligned_visits_is_accurate_with_narrower_interval(cli, read_output_table):
    quantify_cohort(
        cli, make_visit_rows((240, 256, 232), shifts=(0, 15, -10))[::-1], "--cvi", "--retina"
    )
    rows = cli.json("change", "--pictures").rows
    scan_row = filter_rows(read_output_table(), region="3mm")[0]
    for visit, expected_um in (("month 6", 16), ("month 12", -8)):
        for region in ("whole", "3mm", "inner-nasal"):
            [row] = filter_rows(rows, visit=visit, region=region)
            assert row["status"] == "ok" and row["change_um"] == pytest.approx(expected_um, abs=6)
        assert abs(row["change_retina_thickness_um"]) < 2 and row["change_cvi"] is not None
    [row] = filter_rows(rows, visit="month 6", region="3mm")
    half_width = float(scan_row["thickness_high_um"]) - float(scan_row["thickness_um"])
    assert row["change_low_um"] < 16 < row["change_high_um"] < row["change_um"] + half_width
    assert row["change_high_um"] - row["change_um"] > 9  # real acquisitions differ by that much
    assert "rescanned in software" in row["interval_source"]
    assert len(list(Path("choroidkit-change/eyes").glob("*change_um.png"))) == 2
    [reversed_row] = filter_rows(
        choroidkit.change(baseline="Month 6"), visit="month 0", region="3mm"
    )
    assert reversed_row["change_um"] == pytest.approx(-row["change_um"], abs=0.5)
    for source in (["--change"], ["choroidkit-change"]):
        [mean] = filter_rows(
            cli.json("summarise", *source).rows, visit="month 6", region="3mm", measure="change_um"
        )
        assert (mean["mean"], mean["versus"]) == (row["change_um"], None)
    cli("report")
    assert "study-course-change_um.png" in Path("choroidkit-out/report/study.html").read_text(
        "utf-8"
    )


def test_alignment_uses_retina_and_change_uses_only_overlap(cli):
    rows = make_visit_rows((240, 240))
    rows[0]["fovea_column"], rows[1]["fovea_column"] = 120, 128
    for row in rows:
        row["scan"][0][:, [40, 41, 95, 170, 171]] //= 3
    rows[1]["scan"][1][:, 200:] = False
    rows[1]["scan"][0][0, 0] += 1  # gives the file a different content hash
    quantify_cohort(cli, rows, use_masks=True)
    changes = cli.json("change").rows_by_region
    assert changes["whole"]["shift_um"] == pytest.approx(240, abs=20)
    assert [changes[region]["change_um"] for region in ("whole", "inner-nasal")] == pytest.approx(
        [0, 0], abs=0.5
    )
    assert changes["3mm"]["status"] == "ok" and changes["outer-nasal"]["status"] == "failed"
    assert changes["whole"]["change_low_um"] is None


def test_repeat_scans_are_averaged_and_give_the_interval(cli, read_output_table):
    errors = np.random.default_rng(0).integers(-2, 3, (4, 2, 2)) * 8
    rows = [
        {
            "subject": eye,
            "eye": "OD",
            "visit": visit,
            "scan": make_uniform_scan(
                240 + 16 * visit + errors[eye, visit, repeat], 2 * visit + repeat
            ),
        }
        for eye, visit, repeat in np.ndindex(4, 2, 2)
    ]
    quantify_cohort(cli, rows, "--fovea-column", 120, use_masks=True)
    change_rows = filter_rows(cli.json("change").rows, region="3mm")
    assert [row["change_um"] for row in change_rows] == pytest.approx(
        16 + np.diff(errors.mean(2)).ravel()
    )
    within_sd = np.sqrt(errors.var(2, ddof=1).mean())
    [row] = filter_rows(read_output_table("repeatability", "choroidkit-change"), region="3mm")
    assert float(row["smallest_detectable_change"]) == pytest.approx(2.772 * within_sd, rel=1e-3)
    half_width = np.hypot(stats.t.ppf(0.95, 8) * within_sd, 0.15 * change_rows[0]["change_um"])
    assert change_rows[0]["change_high_um"] - change_rows[0]["change_um"] == pytest.approx(
        half_width, rel=1e-4
    )


def test_different_device_shape_or_scan_time_is_reported(cli):
    scans = {
        "0": (make_uniform_scan(240), "A", "080000"),
        "1": (make_uniform_scan(240, 1), "B", "233000"),
        "2": (make_uniform_scan(lambda x, y: 240 + 25 * x, 2), "A", "080000"),
    }
    for visit, ((pixels, _), model, time) in scans.items():
        tags = {"ManufacturerModelName": model, "AcquisitionDateTime": f"20240506{time}"}
        builders.write_dicom(f"{visit}.dcm", pixels[None], (0.008, 0.03), **tags)
    Path("list.csv").write_text(
        "path,subject,visit\n" + "".join(f"{visit}.dcm,a,{visit}\n" for visit in scans)
    )
    cli("quantify", "list.csv")
    outcome = cli.json("change")
    device, shape = filter_rows(outcome.rows, region="3mm")
    assert (device["status"], device["hours_apart"]) == ("review", 8.5)
    assert "device differs" in device["reason"]
    assert shape["status"] == "review" and "shape differs" in shape["reason"]
    assert "daily rhythm" in outcome.stderr


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"subject": ["a", "", "a"]}, "`subject` is missing for list.csv row 3"),
        ({"visit": ["1", "2", "NA"]}, "`visit` is missing for list.csv row 4"),
        ({"visit": ["1", "1", "2"], "eye": [""] * 3}, "row 2 (s0.png), list.csv row 3 (s1.png)"),
        ({"visit": ["spring", "autumn", "winter"]}, "cannot be put in order, in list.csv row"),
        ({"visit": ["01/02/2024", "03/01/2024", "05/06/2024"]}, "dates as 2024-02-01"),
    ],
)
def test_invalid_scan_list_error_names_its_rows(cli, cells, message):
    rows = [
        row | {name: values[index] for name, values in cells.items()}
        for index, row in enumerate(make_visit_rows((240,) * 3))
    ]
    quantify_cohort(cli, rows, "--fovea-column", 120, use_masks=True)
    outcome = cli("change")
    assert outcome.exit_code == 2 and message in outcome.stderr


@pytest.mark.parametrize(
    "order",
    [
        ["-1", "0", "2", "10"],
        ["V1", "v2", "V10"],
        ["Screening", "Baseline", "week 2", "1 month", "M6", "1y", "final"],
        ["0", "30 min", "2h"],
        ["pre", "post"],
        ["2023-12-31", "2024-01-02", "2024-01-02 15:00"],
    ],
)
def test_visit_names_are_sorted_chronologically(order):
    assert sort_visits(order[::-1]) == order
    assert sort_visits([*order, "whenever"]) is None


def test_visits_with_mixed_scales_or_ties_are_not_sorted():
    assert sort_visits(["V2", "month 1"]) is None and sort_visits(["4 weeks", "day 28"]) is None


def test_subject_missing_one_visit_does_not_bias_difference(cli):
    rows = [
        {
            "subject": index,
            "eye": "OD",
            "visit": visit,
            "scan": make_uniform_scan(120 + 40 * index + noise),
        }
        for index in range(7)
        for visit, noise in (("baseline", 0), ("1 year", 8 * (index % 2)))
    ]
    quantify_cohort(cli, rows[:1] + rows[2:], use_masks=True)
    outcome = cli.json("summarise", "--by", "visit", "--region", "3mm")
    before, after = filter_rows(outcome.rows, measure="thickness_um")
    assert (
        after["mean"] - before["mean"] > 20 and "not quite that of the two means" in outcome.stderr
    )
    assert after["difference"] == pytest.approx(4, abs=1) and after["difference_high"] < 12
    assert len(filter_rows(cli.json("summarise").rows, region="3mm", measure="thickness_um")) == 2


@pytest.mark.parametrize(
    ("names", "expected_visit"),
    [
        ([("baseline", "3 months"), ("BL", "M3"), ("Baseline", "3 months")], "3 months"),
        ([(f"2024-0{day}-0{day}", f"2025-0{day}-1{day}") for day in (1, 2, 3)], "visit 2"),
    ],
)
def test_synonymous_or_dated_visits_are_pooled(cli, names, expected_visit):
    rows = [
        {
            "subject": subject,
            "eye": "OD",
            "visit": visit,
            "scan": make_uniform_scan(240 + 8 * index, subject),
        }
        for subject, visits in enumerate(names)
        for index, visit in enumerate(visits)
    ]
    quantify_cohort(cli, rows, use_masks=True)
    [row] = filter_rows(cli.json("summarise", "--change").rows, region="3mm", measure="change_um")
    assert (row["visit"], row["n"], row["mean"]) == (expected_visit, 3, pytest.approx(8))


def test_input_errors_in_longitudinal_scan_list_are_reported(cli):
    rows = [
        {
            "subject": subject,
            "eye": "OD",
            "visit": visit,
            "arm": "A",
            "scan": make_uniform_scan(200 + 8 * index, seed),
        }
        for seed, subject in enumerate("abcd")
        for index, visit in enumerate(("screening", "baseline", "M6"))
    ]
    rows[2]["arm"], rows[5]["subject"], rows[8]["scan"] = "B", "bb", rows[7]["scan"]
    rows[11]["scan"] = make_uniform_scan(340, 9)
    quantify_cohort(cli, rows, use_masks=True)
    outcome = cli.json("change")
    assert {row["baseline"] for row in outcome.rows} == {"baseline"}
    assert "No later scan is like list.csv row 7" in outcome.stderr
    [duplicate_row], [mismatched_row] = (
        filter_rows(outcome.rows, subject=subject, visit="M6", region="3mm") for subject in "cd"
    )
    assert (
        "same file" in duplicate_row["reason"] and "that it is one eye" in mismatched_row["reason"]
    )
    assert "two values of `arm` in list.csv row 2" in cli("summarise", "--by", "arm").stderr


def test_different_weights_of_any_file_type_are_reported_but_per_scan_files_are_not(
    cli, monkeypatch
):
    weights = Path("model.pt").absolute()
    quantifier = get_registry().get_steps(choroidkit.Quantifier)["thickness"]
    monkeypatch.setattr(quantifier, "files", lambda _, source: [weights, source])
    weights.write_text("1")
    quantify_cohort(cli, make_visit_rows((240, 248, 256)), use_masks=True)
    assert [row["status"] for row in filter_rows(choroidkit.change(), region="3mm")] == ["ok"] * 2
    weights.write_text("2")
    cli("quantify", "s2.png")
    rows = filter_rows(choroidkit.change(), region="3mm")
    assert [row["issues"] for row in rows] == [None, "visits_settings_differ"]


def test_subject_whose_only_file_is_unreadable_does_not_abort_change(cli):
    rows = make_visit_rows((240, 256)) + make_visit_rows((200,), subject="b")
    quantify_cohort(cli, rows, use_masks=True)
    Path("s2.png").write_bytes(b"")
    cli("quantify")
    outcome = cli.json("change")
    [row] = filter_rows(outcome.rows, region="3mm")
    assert (row["subject"], row["change_um"]) == ("a", pytest.approx(16, abs=0.5))
    assert "No later scan is like list.csv row 4 (s2.png)" in outcome.stderr


def test_plain_quantifier_reason_at_one_visit_removes_only_its_own_change(cli, monkeypatch):
    quantifier = get_registry().get_steps(choroidkit.Quantifier)["cvi"]
    summarise, flagged_lateral_um = quantifier.summarise, 30.5

    def summarise_with_reason(self, profiles, region, geometry):
        row = summarise(self, profiles, region, geometry)
        return row | {"reason": "faint"} if geometry.lateral_um == flagged_lateral_um else row

    monkeypatch.setattr(quantifier, "summarise", summarise_with_reason)
    rows = make_visit_rows((240, 256, 248))
    rows[1]["lateral_um"] = flagged_lateral_um
    quantify_cohort(cli, rows, "--cvi", use_masks=True)
    flagged, unflagged = filter_rows(choroidkit.change(), region="3mm")
    assert (flagged["status"], flagged["change_um"]) == ("ok", pytest.approx(16, abs=1))
    assert flagged["change_cvi"] is None and unflagged["change_cvi"] is not None
