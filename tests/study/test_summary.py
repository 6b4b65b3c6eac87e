"""`summarise`: group statistics, exclusions, figures and the methods text."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

import builders
import choroidkit
from choroidkit.figures import groups
from choroidkit.testing import phantom
from cohorts import PIXEL_SIZES, filter_rows, make_uniform_scan, quantify_cohort


@pytest.fixture
def cohort(cli):
    """Both eyes of four controls and four myopes, with exact masks; and one unreadable file."""
    rows = [
        {
            "subject": f"{number:03d}",
            "Group": ("myopia", "Control", "Myopia ", "control")[number % 4],
            "age": (31, 40, 45, 28, 52, 60, 24, 47)[number],
            "eye": eye,
            "scan": make_uniform_scan(
                8 * (26 + 8 * (number % 2) + (3, 0, 1, 5, 0, 2, 6, 1)[number] + side)
            ),
        }
        for number in range(8)
        for side, eye in enumerate(("OD", "OS"))
    ]
    quantify_cohort(cli, rows, "--fovea-column", 120, use_masks=True)
    Path("s15.png").write_bytes(b"")
    cli("quantify")
    table = pd.read_csv("choroidkit-out/measurements.csv").query("region == '3mm'")
    return table.assign(group=table.Group.str.strip().str.lower())


def test_a_summary_matches_pandas_and_scipy(cli, cohort, read_output_table):
    outcome = cli.json("summarise", "--by", "group")
    control, myopia = filter_rows(outcome.rows, region="3mm", measure="thickness_um")
    for row in (control, myopia):
        values = cohort[cohort.group == row["Group"].lower()].thickness_um
        assert [row[name] for name in ("n", "mean", "sd", "median")] == pytest.approx(
            [len(values), values.mean(), values.std(), values.median()]
        )
    assert (control["Group"], control["missing"], myopia["missing"]) == ("Control", 1, 0)
    means = cohort.groupby(["group", "subject"]).thickness_um.mean()
    welch = stats.ttest_ind(means["myopia"], means["control"], equal_var=False)
    assert [myopia[name] for name in ("difference_low", "difference_high", "p")] == pytest.approx(
        [*welch.confidence_interval(), welch.pvalue], rel=1e-5
    )
    [exclusion] = filter_rows(read_output_table("exclusions", "choroidkit-summary"), region="3mm")
    assert (exclusion["cause"], exclusion["n"]) == ("the file cannot be read", "1")
    from_table = choroidkit.summarise("choroidkit-out/measurements.csv", by="group")
    assert filter_rows(from_table, region="3mm") == filter_rows(outcome.rows, region="3mm")
    with Image.open("choroidkit-summary/figures/groups-thickness_um.png") as image:
        assert image.info["dpi"] == pytest.approx((300, 300), abs=0.1)
    assert "nasal" in Path(
        "choroidkit-summary/figures/profile-horizontal-thickness_um.svg"
    ).read_text("utf-8")
    text = Path("choroidkit-summary/methods.md").read_text("utf-8")
    assert "Welch" in text and "15 of 16" in text and "U-Net" not in text


def test_adjusting_matches_statsmodels_and_fellow_eyes_are_paired(cohort):
    from statsmodels.formula.api import ols

    def summarise_second_group(**request):
        return choroidkit.summarise(regions="3mm", measures="thickness_um", **request)[1]

    means = cohort.groupby(["group", "subject"], as_index=False)[["thickness_um", "age"]].mean()
    fit = ols("thickness_um ~ group + age", means).fit(cov_type="HC2")
    adjusted = summarise_second_group(by="group", adjust="age")
    assert adjusted["difference"] == pytest.approx(fit.params.iloc[1])
    assert (adjusted["difference_high"] - adjusted["difference"]) / fit.bse.iloc[1] > 2.4
    assert summarise_second_group(by="group", reference="MYOPIA")["versus"] == "myopia"
    fellow = summarise_second_group(by="eye")
    assert fellow["difference"] == pytest.approx(-8, abs=6) and "clustered" in fellow["test"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--by", "grop"], "did you mean 'Group'"),
        (["--by", "group", "--adjust", "subject,grup"], "unknown column 'grup'"),
        (["--region", "4mm"], "unknown region"),
        (["--by", "group", "--reference", "sham"], "--reference"),
        (["--change"], "`visit` is missing for list.csv row 2 (s0.png)"),
    ],
)
def test_invalid_summary_request_gives_usage_error(cli, cohort, flags, message):
    outcome = cli("summarise", *flags)
    assert outcome.exit_code == 2 and message in outcome.stderr


def test_summary_warns_if_excluded_eyes_are_thicker(cli):
    rows = [{"scan": make_uniform_scan(200 + 8 * index)} for index in range(5)]
    rows += [
        {"scan": tuple(array[:128] for array in make_uniform_scan(480, seed))} for seed in range(2)
    ]
    quantify_cohort(cli, rows)
    outcome = cli.json("summarise")
    assert "left out are the thick ones" in outcome.stderr
    assert filter_rows(outcome.rows, region="3mm")[0]["missing"] == 2


def test_group_map_is_centred_on_foveas_with_left_eyes_mirrored(cli, monkeypatch):
    rows = []
    for eye, nasal_sign, shift in (("right", 1, 0), ("left", -1, 12), ("right", 1, -9)):
        raster = phantom(
            lambda x, y, sign=nasal_sign: 280 - 24 * x * sign + 8 * y,
            pattern="raster", frames=9, shape=(180, 280), slice_um=500, **PIXEL_SIZES,
        )  # fmt: skip
        scan = (array[..., 20 - shift : 260 - shift] for array in (raster.pixels, raster.mask))
        rows.append({"eye": eye, "fovea_column": 120 + shift, "scan": tuple(scan)})
    quantify_cohort(cli, rows, "--slice-um", 500, "--fovea-frame", 4, use_masks=True)
    drawn_maps, draw_maps = {}, groups.draw_maps
    monkeypatch.setattr(
        groups, "draw_maps", lambda maps, *args: drawn_maps.update(maps) or draw_maps(maps, *args)
    )
    cli("summarise")
    [values], offsets_mm = drawn_maps.values(), np.linspace(-6, 6, 81)
    assert np.nanmax(np.abs(values - (280 - 24 * offsets_mm + 8 * -offsets_mm[:, None]))[28:53]) < 5
    assert np.isfinite(values[40, 40]) and np.isnan(values[[0, 40], [40, 70]]).all()


def test_forget_removes_scan_from_study_page(cli, cohort):
    cli("report")
    page = Path("choroidkit-out/report/study.html")
    before = page.read_text("utf-8")
    cli("forget", "s0.png")
    assert "<td>8</td>" in before and "<td>8</td>" not in page.read_text("utf-8")
    shutil.rmtree("masks")
    assert cli("summarise").exit_code == 1


def test_invisible_csi_does_not_exclude_retinal_thickness(cli):
    rows = [
        {"scan": make_uniform_scan(240)},
        {"scan": tuple(array[:128] for array in make_uniform_scan(480, 1))},
    ]
    quantify_cohort(cli, rows, "--retina")
    for source in ("choroidkit-out", "choroidkit-out/measurements.csv"):
        rows_by_measure = {
            row["measure"]: row
            for row in filter_rows(cli.json("summarise", source).rows, region="3mm")
        }
        assert (
            rows_by_measure["thickness_um"]["n"],
            rows_by_measure["thickness_um"]["missing"],
        ) == (1, 1)
        assert (
            rows_by_measure["retina_thickness_um"]["n"],
            rows_by_measure["retina_thickness_um"]["missing"],
        ) == (
            2,
            0,
        )


def test_cvi_is_not_pooled_across_pixel_sizes(cli):
    quantify_cohort(
        cli,
        [{"scan": make_uniform_scan(240, seed), "lateral_um": 20 + 10 * seed} for seed in range(2)],
        "--cvi",
        use_masks=True,
    )
    outcome = cli("summarise")
    assert "takes its place" in outcome.stderr and "fixed grid" in outcome.stdout
    assert "resampling to pixels of 6 x 18" in Path("choroidkit-summary/methods.md").read_text()
    cli("export", "--to", "xlsx")
    sheet = pd.read_excel("choroidkit-export/choroidkit.xlsx")
    [row] = filter_rows(cli.json("summarise").rows, region="3mm", measure="cvi_fixed_grid")
    assert sheet["cvi_fixed_grid_3mm"].mean() == pytest.approx(row["mean"], abs=1e-6)
    assert "cvi_subfoveal" not in sheet
    assert "cvi" not in {row["measure"] for row in cli.json("summarise").rows}
    requested_rows = cli.json("summarise", "--measure", "cvi").rows
    assert requested_rows[0]["n"] == 2 and not filter_rows(requested_rows, region="subfoveal")
    assert "resampling" not in Path("choroidkit-summary/methods.md").read_text()


def test_mixed_intensity_transforms_give_warning_unless_stratified(cli):
    builders.write_vol("a.vol", phantom().pixels), builders.write_small_line_scan("b.dcm")
    cli("quantify", "a.vol", "b.dcm", "--cvi")
    assert "Grey curves differ" in cli("summarise").stderr
    assert "Grey curves differ" not in cli("summarise", "--measure", "thickness_um").stderr
    stratified = cli.json("summarise", "--by", "intensity")
    assert {row["n"] for row in filter_rows(stratified.rows, region="whole")} == {1}
    assert "Grey curves differ" not in stratified.stderr


def test_paper_table_formats_mean_sd_and_minus_sign(cli):
    rows = [
        {"subject": index, "arm": "ab"[index // 2], "scan": make_uniform_scan(thickness_um)}
        for index, thickness_um in enumerate((280, 296, 200, 216))
    ]
    quantify_cohort(cli, rows, use_masks=True)
    cli("summarise", "--by", "arm", "--region", "3mm")
    [_, second] = pd.read_csv("choroidkit-summary/table.csv").to_dict("records")
    assert second["mean ± SD"] == "208.0 ± 11.3"
    assert second["difference (95% CI)"].startswith("\N{MINUS SIGN}80.0 (\N{MINUS SIGN}128.7 to")


def test_fovea_column_of_one_scan_does_not_override_other_scans(cli):
    builders.write_small_line_scan("a.dcm"), builders.write_small_line_scan("b.dcm", 280)

    def quantify_fovea_sources(*arguments):
        cli("quantify", *arguments)
        return [scan.rows[0]["fovea_source"] for scan in choroidkit.open_results().scans()]

    assert quantify_fovea_sources("a.dcm", "b.dcm") == ["detected", "detected"]
    for inputs in ((), ("a.dcm", "b.dcm")):
        rejected = cli("quantify", *inputs, "--fovea-column", 40)
        assert rejected.exit_code == 2 and "Name only the file" in rejected.stderr
    assert quantify_fovea_sources() == ["detected", "detected"]
    assert (
        quantify_fovea_sources("a.dcm", "--fovea-column", 40)
        == quantify_fovea_sources()
        == ["user", "detected"]
    )
    assert quantify_fovea_sources("--fovea-column", 40, "--override") == ["user", "user"]


def test_low_signal_excludes_cvi_but_not_thickness(cli):
    pixels, mask = make_uniform_scan(240)
    quantify_cohort(
        cli,
        [
            {"scan": make_uniform_scan(200)},
            {"scan": (np.where(mask, 18, pixels).astype("u1"), mask)},
        ],
        "--cvi",
        "--fovea-column",
        120,
        use_masks=True,
    )
    rows = {row["measure"]: row for row in filter_rows(cli.json("summarise").rows, region="3mm")}
    assert (rows["thickness_um"]["n"], rows["cvi"]["n"], rows["cvi"]["missing"]) == (2, 1, 1)
    causes = pd.read_csv("choroidkit-summary/exclusions.csv").query("region == '3mm'")["cause"]
    assert len(causes) and causes.str.contains("signal is too weak").all()
    assert "kept from earlier runs: cvi" in cli("quantify", "list.csv", "--mask", "masks").stderr
