"""Loading and validation of pipeline files."""

import shutil
from pathlib import Path

import pytest

import builders
from choroidkit.testing import phantom
from cohorts import write_cohort

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_pipeline_runs_all_methods_with_paths_relative_to_its_file(cli, read_output_table):
    write_cohort(2, "study/scans")
    Path("study/plan.toml").write_text(
        'out = "results"\n[[job]]\ninputs = "scans"\nmethod = ["graph", "direct"]\n'
        'quantifiers = ["thickness"]\nreading.eye = "left"\noutputs.width_mm = 2\n'
    )
    assert cli("run", "study/plan.toml").exit_code == 0
    rows = [row for row in read_output_table(directory="study/results") if row["region"] == "2mm"]
    assert [(row["method"], row["eye"]) for row in rows] == [
        ("direct", "left"),
        ("graph", "left"),
    ] * 2
    assert [float(row["thickness_um"]) for row in rows] == pytest.approx(
        [200, 200, 208, 208], abs=30
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('metod = "graph"', "did you mean 'method'"),
        ("reading.axial = 4", "job.1.reading: unknown key 'axial'; did you mean 'axial_um'"),
        ('reading.axial_um = "deep"', "job.1.reading.axial_um: Input should be a valid number"),
        ("reading.axial_um = true", "true or false"),
        ('quantifiers = ["cvl"]', "did you mean 'cvi'"),
        ("options.cvi.radius = 1.5", "radius: Input should be a valid integer"),
        ("options.cv.radius = 1", "did you mean 'cvi'"),
        ('method = "C:\\Users"', "not valid TOML"),
    ],
)
def test_invalid_job_is_rejected_before_any_output(cli, line, message):
    Path("plan.toml").write_text(
        f'[[job]]\ninputs = ["a.png"]\n{line}\n[[job]]\ninputs = ["b.png"]\n'
    )
    outcome = cli("run", "plan.toml")
    assert outcome.exit_code == 2 and "plan.toml" in outcome.stderr and message in outcome.stderr
    assert not Path("choroidkit-out").exists()


@pytest.mark.parametrize("text", ["", "format = 2", "job = []"])
def test_pipeline_without_jobs_is_rejected(cli, text):
    Path("plan.toml").write_text(text)
    outcome = cli("run", "plan.toml")
    assert outcome.exit_code == 2 and "plan.toml: has no [[job]]" in outcome.stderr


@pytest.mark.parametrize(
    ("value", "expects_hint"),
    [(r'"C:\Users"', True), (r'"C:\scans"', True), ('"scans\\"', True), ('"scans', False)],
)
def test_toml_error_has_path_hint_only_if_file_has_backslash(cli, value, expects_hint):
    Path("plan.toml").write_text(f"[[job]]\ninputs = {value}\n")
    message = cli("run", "plan.toml").stderr
    assert "not valid TOML" in message and ("single quotes" in message) == expects_hint


@pytest.mark.parametrize("name", ["direct-cnn-paper", "residual-unet-paper", "myopia-cohort"])
def test_example_pipeline_measures_phantom_thickness(cli, name):
    shutil.copy(EXAMPLES / f"{name}.toml", "plan.toml")
    if name == "residual-unet-paper":
        for index, frame in enumerate(
            phantom(pattern="radial", frames=18, shape=(375, 400), axial_um=8, lateral_um=30).pixels
        ):
            builders.write_image(f"scans/{index}.png", frame)
        Path("scans.csv").write_text("path,eye\nscans,right\n")
    elif name == "myopia-cohort":
        Path("scans.csv").write_text(
            "path,subject,visit,axial_length_mm\n"
            f"{builders.write_topcon('a.fda', phantom().pixels)},1,1,26.5\n"
        )
    else:
        builders.write_image("scans/a.png", phantom(axial_um=4.36, lateral_um=8.75).pixels[0])
    outcome = cli.json("run", "plan.toml")
    assert outcome.exit_code == 0 and outcome.rows[0]["thickness_um"] == pytest.approx(280, abs=30)
