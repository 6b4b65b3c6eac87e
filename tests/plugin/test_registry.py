"""Third-party plugins, each loaded in a new process."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import builders
from choroidkit import Estimate, Estimator
from choroidkit.testing import check_estimator

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
ESTIMATOR_TEMPLATE = """
import os
import numpy as np
from choroidkit import Estimate, Estimator, hookimpl

class CustomEstimator(Estimator):
    name, summary = {name!r}, "A test estimator."
    def estimate(self, scan, runtime):
        {body}

@hookimpl
def choroidkit_estimators():
    return [CustomEstimator]
"""


def install_plugin(name, code):
    dist_info = Path("site", f"{name}-1.2.dist-info")
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
    (dist_info / "entry_points.txt").write_text(f"[choroidkit]\n{name} = {name}\n")
    Path("site", f"{name}.py").write_text(textwrap.dedent(code), encoding="utf-8")


def run_cli(*arguments, **environment):
    environment |= {"PYTHONPATH": str(Path("site").absolute())}
    command = [sys.executable, "-m", "choroidkit", *map(str, arguments), "--format", "json"]
    process = subprocess.run(
        command, capture_output=True, encoding="utf-8", env=os.environ | environment
    )
    assert "Traceback" not in process.stderr, process.stderr
    return json.loads(process.stdout), process.stderr


def test_faulty_plugins_are_reported_and_can_be_disabled(line_phantom):
    install_plugin("broken", "import not_installed")
    install_plugin("duplicate", ESTIMATOR_TEMPLATE.format(name="graph", body="pass"))
    install_plugin(
        "malformed", ESTIMATOR_TEMPLATE.format(name="flat", body="return Estimate(np.ones(3))")
    )
    steps, messages = run_cli("plugins")
    assert "plugin 'broken'" in messages and "not_installed" in messages
    assert "plugin 'duplicate'" in messages and "'graph' is taken" in messages
    steps_by_name = {step["name"]: step for step in steps}
    assert steps_by_name["flat"]["package"] == "malformed 1.2" and steps_by_name["graph"][
        "package"
    ].startswith("choroidkit ")
    assert "k=0.2" in steps_by_name["cvi"]["options"]
    [row], messages = run_cli(
        "estimate",
        builders.write_dicom("a.dcm", line_phantom.pixels),
        "--method",
        "flat",
        CHOROIDKIT_DISABLE="broken,duplicate",
    )
    assert "plugin 'malformed' failed" in row["reason"] and "shape (3,)" in row["reason"]
    assert "Warning" not in messages


def test_worker_crash_fails_only_one_scan(line_phantom):
    body = (
        "return os._exit(9) if scan.source.stem == 'b' else "
        "Estimate(np.nan_to_num(scan.blank()) + 50)"
    )
    install_plugin("fatal", ESTIMATOR_TEMPLATE.format(name="fatal", body=body))
    paths = [builders.write_dicom(f"{name}.dcm", line_phantom.pixels) for name in "abcde"]
    rows, _ = run_cli("estimate", *paths, "--method", "fatal", "--jobs", 2)
    assert [row["thickness_um"] for row in rows] == [200, None, 200, 200, 200]
    assert "worker process died" in rows[1]["reason"]


def test_scaffolded_plugin_works_unmodified(cli, line_phantom):
    assert cli("plugins", "new", "my-shade").exit_code == 0
    assert (
        cli("plugins", "new", "my-shade").exit_code == cli("plugins", "new", "cvi").exit_code == 2
    )
    install_plugin("shade", Path("choroidkit-my-shade/choroidkit_my_shade.py").read_text())
    builders.write_image("mask.png", line_phantom.mask[0])
    arguments = (
        "quantify",
        builders.write_dicom("a.dcm", line_phantom.pixels),
        "--mask",
        "mask.png",
        "--fovea-column",
        280,
    )
    rows, _ = run_cli(*arguments, "--my-shade", "--my-shade-offset", 10)
    assert rows[0]["my_shade_intensity"] == pytest.approx(
        line_phantom.pixels[line_phantom.mask].mean() - 10, abs=1e-3
    )


def test_tutorial_plugin_returns_true_ratio(line_phantom):
    plugin_source, test_source = re.findall(
        r"```python\n(.*?)```",
        (DOCS_DIRECTORY / "plugin-tutorial.md").read_text(encoding="utf-8"),
        re.S,
    )
    install_plugin("choroidkit_ratio", plugin_source)
    Path("site/test_ratio.py").write_text(test_source)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "site/test_ratio.py"], check=True)
    rows, _ = run_cli(
        "quantify",
        builders.write_dicom("a.dcm", line_phantom.pixels),
        "--method",
        "graph",
        "--ratio",
    )
    assert next(
        row["choroid_ratio"] for row in rows if row["region"] == "outer-nasal"
    ) == pytest.approx(280 / 300, abs=0.05)


def test_check_estimator_rejects_thickness_for_blank_image():
    class ConstantEstimator(Estimator):
        name, summary = "constant", "Always 70 px."

        def estimate(self, scan, runtime):
            thickness = scan.blank()
            thickness[:] = 70
            return Estimate(thickness)

    with pytest.raises(AssertionError, match="blank image"):
        check_estimator(ConstantEstimator())
