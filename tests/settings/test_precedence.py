"""A scan's settings persist until the user changes them."""

import json
from pathlib import Path
from unittest import mock

import pytest

import builders
import choroidkit
from builders import SCALE_FLAGS
from choroidkit.testing import phantom
from stored_results import GRAPH_FLAGS, SMALL_SCALE_FLAGS

BASE_FLAGS = ("--method", "graph", "--axial-um", 10, "--lateral-um", 40)
PHANTOM = {"shape": (150, 80), "axial_um": 10, "lateral_um": 40}


def write_scan(path, seed):
    builders.write_image(path, phantom(240, seed=seed, **PHANTOM).pixels[0])


def write_list(path, *names):
    Path(path).write_text("path,subject\n" + "".join(f"scans/{name},S{name}\n" for name in names))


def read_column(column, directory="choroidkit-out"):
    """Return the value of `column` in each `whole` row, or "" where there is none."""
    rows = builders.read_table(Path(directory, "measurements.csv"))
    return [row.get(column, "") for row in rows if row["region"] == "whole"]


def has_values(column):
    return list(map(bool, read_column(column)))


def has_user_fovea():
    return [source == "user" for source in read_column("fovea_source")]


@pytest.fixture(autouse=True)
def skip_fovea_network(monkeypatch):
    """`graph` uses the default method's fovea, which these tests do not need."""
    monkeypatch.setattr("choroidkit_estimators.GraphEstimator.gives", ("boundaries", "fovea"))


@pytest.fixture
def cohort(cli):
    """Two listed scans with CVI and perpendicular thickness; the first has a user fovea."""
    write_scan("scans/1.png", 1), write_scan("scans/2.png", 2)
    write_list("list.csv", "1.png", "2.png")
    cli("quantify", "list.csv", *BASE_FLAGS, "--cvi", "--thickness-direction", "perpendicular")
    outcome = cli("quantify", "scans/1.png", "--fovea-column", 30)
    assert (
        "kept from earlier runs: axial-um, cvi, lateral-um, method graph, thick" in outcome.stderr
    )


@pytest.mark.parametrize(
    "command",
    [
        ("quantify",),
        ("quantify", "list.csv"),
        ("quantify", "list.csv", *BASE_FLAGS, "--cvi"),
        ("quantify", "scans"),
        ("quantify", "scans/1.png", "scans/2.png"),
        ("estimate", "scans"),
        ("run", "choroidkit-out/pipeline.toml"),
    ],
)
def test_rerun_keeps_every_setting(cli, cohort, command):
    assert "2 of 2 already up to date" in cli(*command).stderr
    assert has_values("cvi") == has_values("subject") == [True, True]
    assert has_user_fovea() == [True, False]
    assert read_column("thickness_direction") == ["perpendicular"] * 2
    assert read_column("method") == ["graph"] * 2


@pytest.mark.parametrize("inputs", [(), ("list.csv",), ("scans",)])
def test_settings_can_be_changed_or_unset(cli, cohort, inputs):
    cli("quantify", *inputs, "--no-cvi", "--point-mm", 1, "--eye", "left")
    assert has_values("cvi") == [False, False] and has_user_fovea() == [True, False]
    assert "nasal-1mm" in Path("choroidkit-out/measurements.csv").read_text("utf-8")
    cli("quantify", *inputs, "--unset", "fovea-column,point-mm", "--unset", "thickness.direction")
    cli("quantify")
    assert has_values("cvi") == has_user_fovea() == [False, False]
    assert read_column("thickness_direction") == ["vertical"] * 2
    assert read_column("eye") == ["left"] * 2
    assert "nasal-1mm" not in Path("choroidkit-out/measurements.csv").read_text("utf-8")


def test_unset_all_equals_a_first_run(cli, cohort):
    cli("quantify", "list.csv", *BASE_FLAGS, "--unset", "all")
    cli("quantify", "list.csv", *BASE_FLAGS, "--out", "fresh")
    assert (
        Path("choroidkit-out/measurements.csv").read_bytes()
        == Path("fresh/measurements.csv").read_bytes()
    )
    outcome = cli("quantify", "--unset", "fovea-colum")
    assert outcome.exit_code == 2 and "did you mean 'fovea-column'" in outcome.stderr


def test_quantifier_disabled_for_one_scan_stays_disabled(cli, cohort):
    choroidkit.quantify("scans/2.png", cvi=False)
    cli("quantify", "list.csv")
    assert has_values("cvi") == [True, False]
    cli("quantify", "list.csv", "--cvi")
    assert has_values("cvi") == [True, True]


@pytest.mark.parametrize("inputs", [(), ("list.csv",), ("scans/3.png",)])
def test_new_scan_takes_the_settings_of_its_list_only(cli, cohort, inputs):
    cli("quantify", "scans")
    write_scan("scans/3.png", 3), write_list("list.csv", "1.png", "2.png", "3.png")
    cli("quantify", *inputs)
    assert has_values("cvi") == [True] * 3 and read_column("axial_um") == ["10.0"] * 3
    assert has_user_fovea() == [True, False, False]


def test_unrelated_input_has_default_settings(cli, cohort):
    write_scan("other/3.png", 3)
    cli("quantify", "other", "--method", "graph")
    assert has_values("cvi") == has_values("axial_um") == [True, True, False]


def test_settings_survive_renaming_the_list_and_the_directory(cli, cohort):
    Path("list.csv").rename("renamed.csv")
    cli("quantify", "renamed.csv")
    assert has_values("cvi") == [True, True] and has_user_fovea() == [True, False]
    Path("scans").rename("moved")
    rows = [row for row in cli.json("quantify", "moved").rows if row["region"] == "whole"]
    assert [(bool(row["cvi"]), row["fovea_source"] == "user") for row in rows] == [
        (True, True),
        (True, False),
    ]


@pytest.mark.parametrize(
    ("names", "is_renamed"), [(("1.png", "2.png", "3.png"), True), (("2.png", "3.png"), False)]
)
def test_new_scan_takes_the_settings_of_its_renamed_list(cli, cohort, names, is_renamed):
    Path("list.csv").unlink()
    write_scan("scans/3.png", 3), write_list("cohort.csv", *names)
    assert cli("quantify", "cohort.csv", "--method", "graph").exit_code == 0
    assert has_values("cvi") == has_values("axial_um") == [True, True, is_renamed]
    assert has_user_fovea() == [True, False, False]


def swap_scans():
    for old_name, new_name in (("1", "temporary"), ("2", "1"), ("temporary", "2")):
        Path(f"scans/{old_name}.png").rename(f"scans/{new_name}.png")


@pytest.mark.parametrize(
    "command",
    [("quantify",), ("quantify", "scans/1.png"), ("run", "choroidkit-out/pipeline.toml")],
)
def test_scan_specific_read_options_follow_swapped_content(cli, cohort, command):
    cli("quantify", "scans/2.png", "--eye", "left", "--axial-um", 9)
    swap_scans()
    assert "1.png, and keeps its --fovea-column" in cli(*command).stderr
    cli("quantify")
    assert has_user_fovea() == [False, True] and read_column("eye") == ["left", ""]
    assert read_column("axial_um") == ["9.0", "10.0"]
    assert read_column("subject") == ["S1.png", "S2.png"]
    swap_scans(), cli("quantify")
    assert has_user_fovea() == [True, False] and read_column("eye") == ["", "left"]


def test_interrupted_run_moves_read_options_once(cli, cohort):
    swap_scans()
    interruption = mock.patch(
        "choroidkit.pipeline.runner.execute_tasks", side_effect=KeyboardInterrupt
    )
    with interruption, pytest.raises(KeyboardInterrupt):
        choroidkit.quantify()
    cli("quantify")
    assert has_user_fovea() == [False, True]


def test_fovea_follows_content_when_names_shift(cli, cohort):
    Path("scans/1.png").rename("scans/3.png"), Path("scans/2.png").rename("scans/1.png")
    write_list("list.csv", "1.png", "3.png")
    cli("quantify")
    assert has_user_fovea() == [False, True]


def test_overwritten_scan_loses_its_fovea_flag_but_not_its_list_cell(cli, cohort):
    Path("list.csv").write_text("path,fovea_column\nscans/1.png,\nscans/2.png,35\n")
    cli("quantify", "scans/1.png", "--eye", "left")
    write_scan("scans/1.png", 3), write_scan("scans/2.png", 4)
    messages = cli("quantify").stderr
    assert "1.png has changed, so its earlier --fovea-column no longer applies" in messages
    assert "1.png has changed, and keeps its --eye." in messages
    assert has_user_fovea() == [False, True] and read_column("eye") == ["left", ""]


def test_list_cell_outranks_a_flag_until_it_is_cleared(cli, cohort):
    Path("list.csv").write_text("path,eye\nscans/1.png,left\nscans/2.png,\n")
    messages = cli("quantify", "scans", "--eye", "right").stderr
    assert "--eye was not used for 1 row" in messages
    assert "It is stored, and applies once that cell is blank" in messages
    assert read_column("eye") == ["left", "right"]
    write_list("list.csv", "1.png", "2.png")
    cli("quantify")
    assert read_column("eye") == ["right", "right"]


def test_override_applies_only_to_flags_of_the_same_command(cli):
    cli("quantify", builders.write_small_line_scan("a.dcm"), *BASE_FLAGS)
    cli("quantify", "a.dcm", "--eye", "left", "--override"), cli("quantify", "a.dcm")
    assert (read_column("eye"), read_column("axial_um")) == (["left"], ["8.0"])


def test_config_is_stored_per_method(cli, cohort):
    cli("quantify", "scans/1.png", "--method", "direct", "--fovea-column", 31)
    assert read_column("method") == ["direct", "graph", "graph"]
    assert read_column("fovea_column")[:2] == ["31.0"] * 2
    assert [row["method"] for row in cli.json("estimate", "scans").rows] == ["direct", "graph"]
    cli("quantify", "--method", "graph")
    assert has_values("cvi") == [False, True, True]


def test_unsetting_warns_that_other_methods_keep_their_settings(cli, cohort):
    cli("quantify", "scans/1.png", "--method", "direct")
    warning = "The rows by 'graph' keep their settings; see --method"
    assert warning not in cli("quantify", "--no-retina").stderr
    assert warning in cli("quantify", "--no-cvi").stderr
    assert has_values("cvi") == [False, True, False]
    assert warning in cli("quantify", "scans/1.png", "--unset", "thickness-direction").stderr


@pytest.mark.parametrize("directory", ["study", "study/left", "study/left/eye"])
def test_raster_grouping_persists(cli, directory):
    for index, frame in enumerate(phantom(pattern="raster", frames=3, **PHANTOM).pixels):
        builders.write_image(f"study/left/eye/{index}.png", frame)
    cli("quantify", "study/left", *BASE_FLAGS, "--pattern", "raster")
    assert {row["frames"] for row in cli.json("quantify", directory, "--cvi").rows} == {3}
    assert read_column("frames") == ["3"]
    cli("quantify", directory, "--unset", "pattern"), cli("quantify")
    assert read_column("frames") == ["1"] * 3 and has_values("cvi") == [True] * 3


@pytest.mark.parametrize(
    ("directory", "expected_new_rows"),
    # Only a list whose scans kept their paths is recognised, and passes its flags to a new row.
    [("eye", [("2", "10.0")]), ("moved", [("1", ""), ("1", "")])],
)
def test_raster_grouping_survives_renaming_the_list_and_the_directory(
    cli, directory, expected_new_rows
):
    for index, frame in enumerate(phantom(pattern="raster", frames=3, **PHANTOM).pixels):
        builders.write_image(f"eye/{index}.png", frame)
    Path("list.csv").write_text("path,eye\neye,left\n")
    cli("quantify", "list.csv", *BASE_FLAGS, "--pattern", "raster")
    Path("list.csv").unlink(), Path("eye").rename(directory)
    write_scan("lines/1.png", 1), write_scan("lines/2.png", 2)
    Path("renamed.csv").write_text(f"path,eye\n{directory},left\nlines,left\n")
    for inputs in (["renamed.csv"], [], ["renamed.csv"]):
        cli("quantify", *inputs, "--method", "graph")
        actual = sorted(zip(read_column("frames"), read_column("axial_um"), strict=True))
        assert actual == [*expected_new_rows, ("3", "10.0")]
    cli("quantify", "renamed.csv", "--unset", "pattern"), cli("quantify")
    assert read_column("frames") == ["1"] * 5


def test_pipeline_file_and_replay_are_reproducible(cli, cohort):
    cli("run", "choroidkit-out/pipeline.toml", "--out", "replay")
    Path("plan.toml").write_text(
        'format = 2\n[[job]]\ninputs = "list.csv"\nmethod = "graph"\nquantifiers = "thickness"\n'
        "reading = { axial_um = 10, lateral_um = 40 }\n"
    )
    cli("run", "plan.toml", "--out", "fresh")
    measurements = Path("choroidkit-out/measurements.csv")
    assert measurements.read_bytes() == Path("replay/measurements.csv").read_bytes()
    assert "no longer apply: cvi, fovea-column (1 of 2 scans), " in cli("run", "plan.toml").stderr
    assert measurements.read_bytes() == Path("fresh/measurements.csv").read_bytes()
    cli("quantify", "scans/2.png", "--cvi")
    assert read_column("axial_um") == ["10.0"] * 2 and has_values("cvi") == [False, True]


def test_jobs_without_scan_settings_supply_them(cli):
    """Format 2 stored only the jobs."""
    write_scan("scans/1.png", 1)
    cli("quantify", "scans", *BASE_FLAGS, "--cvi")
    path = Path("choroidkit-out/jobs.json")
    stored = json.loads(path.read_text())
    del stored["scan_settings"], stored["jobs"][0]["inherits"]
    path.write_text(json.dumps(stored))
    cli("quantify", "scans/1.png", "--fovea-column", 30)
    assert has_values("cvi") == has_user_fovea() == [True]


def test_file_metadata_and_list_cells_outrank_flags(cli, line_phantom, read_whole_rows):
    builders.write_dicom("scans/a.dcm", line_phantom.pixels)
    builders.write_image("scans/b.png", line_phantom.pixels[0])
    initial_row = cli.json("quantify", "scans", *GRAPH_FLAGS).rows[0]
    outcome = cli("quantify", "--axial-um", 3, "--lateral-um", 12, "--eye", "left")
    assert (
        "--axial-um was not used" in outcome.stderr and "--lateral-um was not" not in outcome.stderr
    )
    assert float(read_whole_rows()["a.dcm"]["thickness_um"]) == initial_row["thickness_um"]
    assert [(row["axial_um"], row["eye"]) for row in read_whole_rows().values()] == [
        ("4.0", "right"),
        ("3.0", "left"),
    ]
    cli("quantify", "--override")
    assert "axial_um replaces the file's 4" in read_whole_rows()["a.dcm"]["notes"]

    Path("list.csv").write_text("path,axial_um\nscans/a.dcm,5\n")
    cli("quantify", "list.csv", *GRAPH_FLAGS)
    outcome = cli("quantify", "--axial-um", 4.5)
    assert "--axial-um was not used for 1 row(s)" in outcome.stderr
    assert (
        read_whole_rows()["a.dcm"]["axial_um"] == "5.0"
        and "replaces" in read_whole_rows()["a.dcm"]["notes"]
    )


@pytest.mark.parametrize("arguments", [(), ("a.png", *GRAPH_FLAGS)])
def test_read_options_apply_to_all_methods_of_a_scan(
    cli, line_phantom, read_output_table, arguments
):
    builders.write_image("a.png", line_phantom.pixels[0])
    for method in ("direct", "graph"):
        cli("estimate", "a.png", "--method", method, *SCALE_FLAGS, "--eye", "right")
    cli("quantify", *arguments, "--eye", "left", "--lateral-um", 11)
    assert [(row["eye"], row["lateral_um"]) for row in read_output_table("estimates")] == [
        ("left", "11.0")
    ] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mask-label", "230"], "options of 'mask' were not used"),
        (["--rotation", "clockwise"], "--rotation was not used"),
        (["--first-angle-deg", "10"], "--first-angle-deg was not used"),
        (["--point-mm", "1"], "--point-mm was not used"),
        (["--slice-um", "50"], "--slice-um was not used"),
        (["--reference-length-mm", "24"], "--reference-length-mm was not used"),
    ],
)
def test_unused_flag_logs_warning(cli, flags, message):
    radial_scan = phantom(pattern="radial", frames=4, shape=(180, 140), axial_um=8, lateral_um=30)
    command = (
        "quantify",
        builders.write_tiff_stack("a.tif", radial_scan.pixels),
        *GRAPH_FLAGS,
        "--pattern",
        "radial",
    )
    assert "not used" not in cli(*command, *SMALL_SCALE_FLAGS).stderr
    assert message in cli(*command, *SMALL_SCALE_FLAGS, *flags).stderr


@pytest.mark.parametrize(
    "later_arguments",
    [("scans/a.dcm", *GRAPH_FLAGS), ("scans", *GRAPH_FLAGS), ("scans", "--method", "device")],
)
def test_list_row_persists_when_scan_is_named_by_another_input(
    cli, quantified_scan_list, read_output_table, later_arguments
):
    Path("list.csv").write_text("path,subject,eye\nscans/a.dcm,S1,left\n")
    cli("quantify", "list.csv", *GRAPH_FLAGS), cli("quantify", *later_arguments)
    rows = [row for row in read_output_table("estimates") if row["scan"].startswith("a-")]
    assert {(row["subject"], row["eye"]) for row in rows} == {("S1", "left")}
