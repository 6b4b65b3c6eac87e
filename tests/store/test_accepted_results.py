"""An accepted result is pinned until `--remeasure`. If it cannot be, the run names the scan."""

import pytest
from PIL import Image, ImageDraw

import builders
import choroidkit
import screenshots
from choroidkit.testing import phantom

FLAGS = ("--method", "graph", "--axial-um", 4, "--lateral-um", 12)
WARNING = "a.png: its accepted result could not be kept"


def read_whole_row(directory="choroidkit-out"):
    row = next(iter(choroidkit.open_results(directory)))
    return row["thickness_um"], row["verdict"]


def load_analysis():
    return next(choroidkit.open_results().scans()).analysis()


@pytest.fixture
def accept_uncropped(cli, monkeypatch):
    """Return a function that accepts an image as 0.1.0 read it, without cropping its border."""

    def accept_image(image):
        image.save("a.png")
        with monkeypatch.context() as patch:
            patch.setattr("choroidkit_readers.image.find_panel", lambda _: None)
            cli("quantify", "a.png", *FLAGS)
            builders.accept_scan("a.png")
            accepted = read_whole_row()
        assert choroidkit.read("a.png")[0].revision == 1
        # Invalidate the rows, as an upgrade does.
        monkeypatch.setattr("choroidkit_quantifiers.ThicknessQuantifier.version", "next")
        return accepted

    monkeypatch.setattr("choroidkit_estimators.GraphEstimator.gives", ("boundaries", "fovea"))
    return accept_image


def is_flagged():
    whole = next(iter(choroidkit.open_results()))
    return whole["status"] == "review" and "accepted_result_replaced" in whole["issues"]


def render_bordered_scan(right_border):
    image = Image.new("RGB", (512 + right_border, 560), "#101828")
    image.paste(Image.fromarray(phantom(shape=(496, 512), tilt_deg=3).pixels[0]))
    screenshots.draw_patient_text(ImageDraw.Draw(image), (20, 520), "white")
    return image


def test_accepted_result_is_pinned_when_reader_now_crops_a_border(cli, accept_uncropped):
    accepted = accept_uncropped(render_bordered_scan(right_border=24))
    assert "1 accepted result(s) stay" in cli("quantify").stderr
    assert read_whole_row() == accepted and accepted[1] == "accepted"
    assert load_analysis().scan.frames.shape[1] <= 520  # the name starts at row 520
    cli("run", "choroidkit-out/pipeline.toml", "--out", "replay")
    assert read_whole_row("replay") == accepted
    assert WARNING not in cli("quantify", "--remeasure").stderr
    assert read_whole_row()[1] == "accepted earlier" and not is_flagged()


def test_remeasured_accepted_screenshot_is_named_in_a_warning(cli, accept_uncropped):
    accept_uncropped(render_bordered_scan(right_border=100))
    assert WARNING in cli("quantify").stderr
    assert read_whole_row()[1] == "accepted earlier" and is_flagged()


def test_new_pixel_size_flags_accepted_scan_until_remeasure(cli, monkeypatch):
    monkeypatch.setattr("choroidkit_estimators.GraphEstimator.gives", ("boundaries", "fovea"))
    cli("quantify", builders.write_image("a.png", phantom().pixels[0]), *FLAGS)
    builders.accept_scan("a.png")
    accepted = read_whole_row()
    assert WARNING in cli("quantify", "--axial-um", 4.2).stderr
    assert WARNING not in cli("quantify", "--cvi").stderr and is_flagged()
    assert WARNING not in cli("quantify", "--axial-um", 4).stderr and read_whole_row() == accepted
    assert WARNING in cli("quantify", "--axial-um", 4.2).stderr
    cli("quantify", "--remeasure")
    assert read_whole_row()[1] == "accepted earlier" and not is_flagged()


def test_accepted_values_survive_a_new_quantifier_version_or_the_scan_is_named(cli, monkeypatch):
    monkeypatch.setattr("choroidkit_estimators.GraphEstimator.gives", ("boundaries", "fovea"))
    cli("quantify", builders.write_small_line_scan("a.dcm"), "--method", "graph", "--cvi")
    builders.accept_scan("a.dcm")
    accepted_rows = cli.json("quantify").rows
    monkeypatch.setattr("choroidkit_quantifiers.cvi.CVIQuantifier.version", "next")
    monkeypatch.setattr(
        "choroidkit_quantifiers.cvi.CVIQuantifier.summarise", lambda *_: {"cvi": None}
    )
    result = cli.json("quantify")
    assert result.rows == accepted_rows and "1 accepted result(s) stay" in result.stderr
    result = cli.json("quantify", "--retina")
    assert accepted_rows[0]["cvi"] and result.rows[0]["cvi"] is None
    assert "a.dcm: its accepted result was quantified again" in result.stderr
