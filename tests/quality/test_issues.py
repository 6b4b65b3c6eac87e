"""Issue codes decide statuses, advice and exclusions. The wording of a message decides nothing."""

import csv
import re
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import builders
import choroidkit
from choroidkit import Column, Estimate, Estimator, Issue, IssueType, Quantifier, issue_types
from choroidkit.plugin.registry import Registry
from choroidkit.testing import phantom
from choroidkit_estimators import GraphEstimator

REASONS_PAGE = Path(__file__).parents[2] / "docs" / "reasons.md"
PIXEL_SIZES = {"axial_um": 8, "lateral_um": 30}


def define_quantifier(reason, declared_types=()):
    class Layer(Quantifier):
        name, summary, issue_types = "layer", "A layer.", declared_types
        columns = (Column("layer_um", "um", "Its depth"), Column("layer_index", "ratio", "Other"))

        def profile(self, bscan):
            return {"depth": bscan.curve("thickness")}

        def summarise(self, profiles, region, geometry):
            return {"layer_um": 1.0, "layer_index": 0.5, "reason": reason}

    return Layer


def write_line(path, thickness_um=240, has_signal=True):
    """Write a line and its mask. Without signal, the choroid is as dark as the background."""
    line = phantom(thickness_um, shape=(180, 280), **PIXEL_SIZES)
    pixels = line.pixels[0] if has_signal else np.where(line.mask[0], 0, line.pixels[0])
    builders.write_image(f"masks/{Path(path).stem}.png", line.mask[0])
    return builders.write_image(path, pixels)


def count_usable(rows, region="whole"):
    return {row["measure"]: row["n"] for row in rows if row["region"] == region}


def test_every_code_has_advice_and_a_line_in_the_manual():
    registry = Registry()
    declared = [issue_type for entry in registry.entries for issue_type in entry.step.issue_types]
    lines = dict(re.findall(r"^\| `(\w+)` \|(.*)", REASONS_PAGE.read_text("utf-8"), re.MULTILINE))
    assert declared
    for issue_type in [*issue_types.CORE_TYPES.values(), *declared]:
        assert issue_type.advice.endswith(".") and issue_type.advice in lines[issue_type.code], (
            issue_type.code
        )


@pytest.mark.parametrize("replacement", ["CVI is withheld", "no fovea; the file is damaged"])
def test_rewording_every_message_changes_no_status_and_no_summary(monkeypatch, replacement):
    names = ["clear", "dark", "holed", "narrow", "unscaled", "empty"]
    for index, name in enumerate(names):
        write_line(f"scans/{name}.png", 220 + 10 * index, has_signal=name != "dark")
    mask = phantom(240, shape=(180, 280), **PIXEL_SIZES).mask[0]
    builders.write_image("masks/holed.png", mask & (np.arange(180) % 3 > 0)[:, None])
    builders.write_image("masks/narrow.png", mask & (np.arange(280) < 130))
    Path("scans/empty.png").write_bytes(b"")
    lines = [
        f"scans/{name}.png,{index // 2},OD,{index % 2},{',' if name == 'unscaled' else '8,30'}"
        for index, name in enumerate(names)
    ]
    header = "path,subject,eye,visit,axial_um,lateral_um"
    Path("list.csv").write_text("\n".join([header, *lines, "absent.png,9,OD,0,8,30"]))

    def run_study(directory):
        rows = list(choroidkit.quantify("list.csv", mask="masks", cvi=True, out=directory))
        choroidkit.summarise(directory, out=f"{directory}-summary")
        changes = choroidkit.change(directory)
        wide = builders.read_table(Path(directory, "measurements-wide.csv"))
        texts = [
            Path(f"{directory}-summary", name).read_text("utf-8")
            for name in ("summary.csv", "exclusions.csv", "methods.md")
        ]
        all_rows = [*rows, *changes, *wide]
        assert all(bool(row["reason"]) == bool(row["issues"]) for row in all_rows)
        return [row["reason"] for row in rows], [row | {"reason": ""} for row in all_rows], texts

    reasons, *expected = run_study("original")
    create_issue = Issue.__new__
    monkeypatch.setattr(
        Issue, "__new__", lambda cls, _, *arguments: create_issue(cls, replacement, *arguments)
    )
    reworded_reasons, *actual = run_study("reworded")
    assert actual == expected
    assert {row["issues"] for row in expected[0]} >= {
        "cvi_low_signal", "mask_invalid", "no_choroid", "pixel_size_unknown", "file_unreadable",
        "file_missing",
    }  # fmt: skip
    changed = [new for old, new in zip(reasons, reworded_reasons, strict=True) if old != new]
    assert len(changed) == len(list(filter(None, reasons)))


@pytest.mark.parametrize("reason", ["Haller layer withheld: faint", "Haller layer omitted: faint"])
def test_plain_quantifier_reason_excludes_only_its_own_columns(install_steps, reason):
    install_steps(define_quantifier(reason))
    path = write_line("a.png")
    [whole, *_] = choroidkit.quantify(path, method="graph", quantifiers=["layer"], **PIXEL_SIZES)
    assert (whole["status"], whole["reason"], whole["issues"]) == (
        "review",
        reason,
        "layer_flagged",
    )
    for source in ("choroidkit-out", "choroidkit-out/measurements.csv"):
        counts = count_usable(choroidkit.summarise(source))
        assert (counts["thickness_um"], counts["layer_um"], counts["layer_index"]) == (1, 0, 0)
    assert choroidkit.is_usable("review", whole["issues"], None)
    assert not choroidkit.is_usable("review", whole["issues"], None, "layer_um")
    [path] = choroidkit.export(to="xlsx", options={"xlsx": {"measures": ["thickness_um,layer_um"]}})
    _, exclusion, *_ = openpyxl.load_workbook(path)["Exclusions"].values
    assert exclusion[-2:] == (reason, "layer_um")


def test_declared_issue_type_affects_only_the_measures_that_it_names(install_steps):
    thin = IssueType("layer_thin", "thin", "Rescan.", "{depth} um", measures=("layer_um",))
    install_steps(define_quantifier(thin.create(depth=3), (thin,)))
    path = write_line("a.png")
    [whole, *_] = choroidkit.quantify(path, method="graph", quantifiers=["layer"], **PIXEL_SIZES)
    assert (whole["reason"], choroidkit.cause_of(whole["issues"]).advice) == ("3 um", "Rescan.")
    counts = count_usable(choroidkit.summarise("choroidkit-out"))
    assert (counts["thickness_um"], counts["layer_um"], counts["layer_index"]) == (1, 0, 1)


@pytest.mark.parametrize(("measures", "count"), [(("layer_um",), 1), (choroidkit.Scope.CHOROID, 0)])
def test_summary_is_the_same_after_the_plugin_is_removed(install_steps, measures, count):
    thin = IssueType("layer_thin", "thin", "Rescan.", measures=measures)
    install_steps(define_quantifier(thin.create(), (thin,)))
    choroidkit.quantify(write_line("a.png"), method="graph", quantifiers=["layer"], **PIXEL_SIZES)
    table_path = "choroidkit-out/measurements.csv"
    assert count_usable(choroidkit.summarise(table_path))["thickness_um"] == count
    install_steps()
    for source in ("choroidkit-out", table_path):
        assert count_usable(choroidkit.summarise(source))["thickness_um"] == count


def test_cause_of_an_exclusion_is_the_issue_that_affects_the_measure(cli, install_steps):
    class Constant(Estimator):
        name, summary = "constant", "A thickness far from the truth."

        def estimate(self, scan, runtime):
            return Estimate(np.full_like(scan.blank(), 5))

    class Checked(GraphEstimator):
        name, cross_check_method = "checked", "constant"

    install_steps(Constant, Checked, define_quantifier("vessels are withheld"))
    path = write_line("a.png")
    [whole, *_] = choroidkit.quantify(path, method="checked", quantifiers=["layer"], **PIXEL_SIZES)
    assert whole["issues"] == "cross_check_differs;layer_flagged"
    assert count_usable(choroidkit.summarise("choroidkit-out"))["thickness_um"] == 0
    choroidkit.report("choroidkit-out")
    [page] = Path("choroidkit-out/report/scans").glob("*.html")
    assert "accept, correct or reject it" in page.read_text("utf-8")
    assert "(the cross-check disagrees: 1)" in Path("choroidkit-out/methods.md").read_text("utf-8")


@pytest.mark.parametrize("has_codes", [True, False])
def test_low_signal_excludes_cvi_and_keeps_thickness_in_a_table_of_any_version(has_codes):
    paths = [write_line("clear.png"), write_line("dark.png", has_signal=False)]
    rows = list(
        choroidkit.quantify(paths, mask="masks", cvi=True, fovea_column=None, **PIXEL_SIZES)
    )
    names = [name for name in rows[0] if has_codes or name != "issues"]
    with Path("table.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, names, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    counts = count_usable(choroidkit.summarise("table.csv"))
    assert (counts["thickness_um"], counts["tca_mm2"], counts["cvi"]) == (2, 2, 1)


def test_fovea_outside_the_scan_is_advised_to_correct_the_flag(cli):
    outcome = cli(
        "quantify",
        builders.write_small_line_scan("a.dcm"),
        "--method",
        "graph",
        "--fovea-column",
        9999,
    )
    assert "Correct `--fovea-column`" in outcome.stderr and "smaller region" not in outcome.stderr


def test_damaged_edits_file_is_advised_to_be_restored(cli):
    cli("quantify", builders.write_small_line_scan("a.dcm"), "--method", "graph")
    builders.accept_scan("a.dcm")
    [path] = Path("choroidkit-out/scans").glob("*/edits/*.json")
    path.write_text("{")
    outcome = cli.json("quantify")
    assert outcome.rows[0]["issues"] == "edits_damaged"
    assert "from a backup" in outcome.stderr and "from the device" not in outcome.stderr


def test_raster_too_narrow_for_the_central_field_takes_its_subfoveal_status(cli, read_output_table):
    raster = phantom(pattern="raster", frames=5, shape=(180, 280), slice_um=75, **PIXEL_SIZES)
    outcome = cli.json(
        "quantify", builders.write_tiff_stack("a.tif", raster.pixels), "--method", "graph",
        "--pattern", "raster", "--slice-um", 75, "--axial-um", 8, "--lateral-um", 30,
    )  # fmt: skip
    assert outcome.rows_by_region["central"]["issues"] == "outside_scan"
    [wide] = read_output_table("measurements-wide")
    assert (outcome.exit_code, wide["status"], wide["status_subfoveal"]) == (0, "ok", "ok")
