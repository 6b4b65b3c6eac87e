"""Results stored by released versions load completely. Never modify the fixtures under data/.

`format-1` has a grader's edits of every kind. `format-1-cohort` has a scan list, read options that
overrode the files' metadata, an accepted result of old weights, masks, a pipeline and weights.
`format-2` has an acceptance, a rejection, an open and an adjudicated dispute, and three failures.
All were created in /study.
"""

import json
import shutil
from pathlib import Path

import pytest

import builders
import choroidkit

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


def copy_fixture(name, is_unmoved):
    """Copy the fixture `name` here. If `is_unmoved`, rewrite paths and ids as if created here."""
    shutil.copytree(DATA_DIRECTORY / name, ".", dirs_exist_ok=True)
    if not is_unmoved:
        return
    replacements = {"/study": Path.cwd().as_posix()}
    for directory in list(Path("results/scans").iterdir()):
        [source] = Path().glob(f"{directory.name.split('-')[0]}.*")
        replacements[directory.name] = choroidkit.info(source)[0]["scan"]
        directory.rename(directory.with_name(replacements[directory.name]))
    for path in [*Path("results").glob("*.csv"), *Path("results").glob("scans/*/*.json")]:
        content = path.read_bytes()
        for old, new in replacements.items():
            content = content.replace(old.encode(), new.encode())
        path.write_bytes(content)


def normalise_rows(rows):
    return [
        {name: value for name, value in row.items() if name not in ("scan", "source")}
        | {"reason": choroidkit.cause_of(row["reason"]).name}
        for row in rows
    ]


@pytest.mark.parametrize(
    ("name", "version"), [("format-1", 1), ("format-1-cohort", 1), ("format-2", 2)]
)
@pytest.mark.parametrize("is_unmoved", [True, False])
def test_all_rows_of_older_formats_load(cli, read_output_table, name, version, is_unmoved):
    copy_fixture(name, is_unmoved)
    before = read_output_table(directory="results")
    assert len(list(choroidkit.open_results("results"))) == len(before) >= 10
    assert json.loads(Path("results/choroidkit.json").read_text()) == {"format": version}
    Path("new.png").touch()
    cli("estimate", "new.png", "--method", "graph", "--out", "results")
    after = [
        {name: row[name] for name in before[0]} for row in read_output_table(directory="results")
    ]
    if not is_unmoved:  # a file that could not be read has no result to move, and is tried again
        before, after = ([row for row in rows if row["pattern"]] for rows in (before, after))
    assert after == before


@pytest.mark.parametrize("is_unmoved", [True, False])
def test_upgrade_with_unchanged_steps_reuses_estimates(
    cli, read_output_table, monkeypatch, is_unmoved
):
    copy_fixture("format-1", is_unmoved)
    before = normalise_rows(read_output_table(directory="results"))
    monkeypatch.setattr("choroidkit_estimators.GraphEstimator.estimate", None)
    assert cli("quantify", "--out", "results").exit_code == 0
    assert "already up to date" in cli("quantify", "--out", "results").stderr
    assert [
        {name: row[name] for name in before[0]}
        for row in normalise_rows(read_output_table(directory="results"))
    ] == before
    assert cli("report", "results").exit_code == 0 and list(Path("results/report").rglob("*.jpg"))


@pytest.mark.parametrize("is_unmoved", [True, False])
def test_new_weights_keep_accepted_result_until_remeasure(cli, read_output_table, is_unmoved):
    copy_fixture("format-1-cohort", is_unmoved)

    def read_whole_rows():
        return [row for row in read_output_table(directory="results") if row["region"] == "whole"]

    accepted, other = read_whole_rows()
    assert cli("report", "results").exit_code == 1
    assert "1 accepted result(s) stay" in cli("quantify", "--out", "results").stderr
    pinned, remeasured = read_whole_rows()
    names = ("thickness_um", "cvi", "verdict", "eye", "lateral_um", "subject")
    assert [pinned[name] for name in names] == [accepted[name] for name in names]
    assert (
        remeasured["thickness_um"] != other["thickness_um"] and remeasured["lateral_um"] == "30.0"
    )
    assert len(list(Path("results/scans").glob("*/*.tif"))) == 4
    assert cli("report", "results").exit_code == 0

    replay = cli.json("run", "results/pipeline.toml", "--out", "replay").rows[0]
    assert (str(replay["thickness_um"]), replay["verdict"]) == (
        accepted["thickness_um"],
        "accepted",
    )
    cli("quantify", "--out", "results", "--remeasure")
    cli("quantify", "--out", "results")
    assert read_whole_rows()[0]["verdict"] == "accepted earlier"
    assert read_whole_rows()[0]["thickness_um"] != accepted["thickness_um"]


@pytest.mark.parametrize("is_unmoved", [True, False])
def test_format_2_keeps_verdicts_and_accepted_values_after_a_rerun(
    cli, read_output_table, is_unmoved
):
    def select_reviewed(rows):
        names = ("region", "verdict", "grader", "settled_by", "status", "reason", "edited")
        values = ("thickness_um", "cvi", "retina_thickness_um")
        return [
            [row[name] for name in (*names, *(values if row["verdict"] == "accepted" else ()))]
            for row in rows
            if row["verdict"]
        ]

    copy_fixture("format-2", is_unmoved)
    expected = select_reviewed(read_output_table(directory="results"))
    assert {(row[1], row[3]) for row in expected} == {
        ("accepted", ""), ("accepted", "cy"), ("disputed", ""), ("rejected", ""),
    }  # fmt: skip
    cli("quantify", "--out", "results", "--per-frame")  # rebuilds every record
    assert select_reviewed(read_output_table(directory="results")) == expected


def copy_accepted_scan_without_fovea():
    """Copy `format-1`, as it would be if neither the method nor the grader had placed a fovea."""
    copy_fixture("format-1", is_unmoved=True)
    [record_path] = Path("results/scans").glob("*/*.record.json")
    record_path.write_text(json.dumps(json.loads(record_path.read_text()) | {"fovea": None}))
    [edits_path] = record_path.parent.glob("edits/*.json")
    edits = json.loads(edits_path.read_text())
    edits["actions"] = [action for action in edits["actions"] if action["kind"] != "fovea"]
    edits_path.write_text(json.dumps(edits | {"grader": "default"}))
    edits_path.rename(edits_path.with_name(edits_path.name.replace(".test.", ".default.")))


@pytest.mark.parametrize(
    "action", [{"kind": "accept"}, {"kind": "fovea", "frame": 0, "column": 58}]
)
def test_format_1_acceptance_does_not_cover_an_assumed_fovea(cli, monkeypatch, action):
    def quantify(*flags):
        cli("quantify", "--out", "results", *flags)
        rows = {row["region"]: row for row in choroidkit.open_results("results")}
        usable_counts = {
            row["region"]: row["n"]
            for row in choroidkit.summarise("results")
            if row["measure"] == "thickness_um"
        }
        assert rows["whole"]["verdict"] == "accepted"
        return [
            (rows[region]["status"], rows[region]["issues"], usable_counts[region])
            for region in ("whole", "subfoveal")
        ]

    monkeypatch.setattr("choroidkit_estimators.GraphEstimator.gives", ("boundaries", "fovea"))
    copy_accepted_scan_without_fovea()
    # The second run rebuilds the record from format 3.
    for flags in ((), ("--per-frame",)):
        assert quantify(*flags) == [("ok", None, 1), ("review", "fovea_assumed", 0)]
    builders.save_action("phantom.png", action, "results")
    assert quantify() == [("ok", None, 1)] * 2


def test_format_1_pipeline_replays_with_edits(cli):
    copy_fixture("format-1", is_unmoved=False)
    whole = cli.json("run", "results/pipeline.toml", "--out", "again").rows[0]
    assert (whole["thickness_um"], whole["coverage"], whole["fovea_column"]) == (320, 0.95, 58)
    assert (whole["verdict"], whole["eye"]) == ("accepted", "right")


def test_format_1_pipeline_and_weights_keep_their_semantics(cli):
    copy_fixture("format-1-cohort", is_unmoved=False)
    assert cli.json("run", "plan.toml").rows[0]["axial_um"] == 4
    Path("plan.toml").write_text("format = 2\n" + Path("plan.toml").read_text())
    assert cli.json("run", "plan.toml").rows[0]["axial_um"] == 8
    [row] = choroidkit.estimate("b.dcm", method="direct", weights="constant.safetensors")
    assert (row["thickness_um"], row["thickness_high_um"]) == pytest.approx((290, 302.08), abs=0.01)


def test_newer_format_is_rejected(cli):
    copy_fixture("format-1", is_unmoved=False)
    Path("results/choroidkit.json").write_text('{"format": 99}')
    for arguments in (["quantify"], ["estimate", "phantom.png"]):
        outcome = cli(*arguments, "--out", "results")
        assert outcome.exit_code == 2 and "upgrade choroidkit" in outcome.stderr
