"""The review page in a browser."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import builders
from choroidkit.testing import phantom
from review_client import ReviewClient

HTML_FILE_NAME = "<img src=x onerror=alert(1)>.dcm"
# Runs the CLI with two injected faults. While the file `slow` exists, responses are delayed. While
# `locked` exists, measurements.csv cannot be replaced, as on Windows when Excel has it open.
SERVER_SCRIPT = """
import os, time, flask
from pathlib import Path
from choroidkit.cli.main import main

replace, dispatch = Path.replace, flask.Flask.dispatch_request

def replace_unless_locked(path, target):
    if Path(target).name == "measurements.csv" and os.path.exists("locked"):
        raise PermissionError(13, "Permission denied")
    return replace(path, target)

Path.replace = replace_unless_locked
flask.Flask.dispatch_request = lambda app: time.sleep(0.3 * os.path.exists("slow")) or dispatch(app)
main()
"""


@pytest.fixture
def start_review(cli, page):
    """A function that quantifies the scans written so far, starts a server and opens the page."""
    servers = []

    def start_server(
        *flags, quantify_arguments=("scans", "--method", "graph", "--cvi"), open_page=True
    ):
        if quantify_arguments:
            cli("quantify", *quantify_arguments)
        command = [sys.executable, "-c", SERVER_SCRIPT, "review", "--no-browser", *flags]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        url = servers[-1].stdout.readline().strip()
        if open_page:
            page.goto(url)
            wait_until_idle(page)
        return servers[-1]

    yield start_server
    for server in servers:
        server.kill()
        server.communicate()


@pytest.fixture
def line_scans(line_phantom):
    for name in "abc":
        builders.write_dicom(f"scans/{name}.dcm", line_phantom.pixels)


@pytest.fixture
def volume_scan():
    raster = phantom(pattern="raster", frames=5)
    builders.write_dicom("scans/volume.dcm", raster.pixels, SliceThickness=0.25)


def wait_until_idle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def locate_thickness_cell(page):
    return page.locator("#measurements tr:first-child td:nth-child(2)")


def to_screen_coordinates(page, column, row):
    canvas = page.locator("#viewer")
    left, top, width, height = map(float, canvas.get_attribute("data-box").split())
    box = canvas.bounding_box()
    return box["x"] + left + column / 560 * width, box["y"] + top + row / 400 * height


def drag_mouse(page, *points):
    page.mouse.move(*to_screen_coordinates(page, *points[0]))
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*to_screen_coordinates(page, *point), steps=4)
    page.mouse.up()


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def load_saved_actions():
    files = Path("choroidkit-out").glob("scans/*/edits/*.json")
    return [action for path in files for action in json.loads(path.read_text())["actions"]]


def wait_for_verdict_delay(page):
    """Wait until the page accepts a verdict on a newly displayed scan."""
    wait_until_idle(page)
    page.wait_for_timeout(400)


def test_dragged_boundary_persists_after_reload_and_updates_table(
    page, start_review, line_phantom, read_output_table
):
    builders.write_dicom(f"scans/{HTML_FILE_NAME}", line_phantom.pixels)
    start_review()
    expect(page.locator("#queue li span")).to_have_text(HTML_FILE_NAME)
    thickness_before = locate_thickness_cell(page).inner_text()
    drag_mouse(page, (280, 250), (280, 290))
    expect(locate_thickness_cell(page)).not_to_have_text(thickness_before)
    thickness_after = locate_thickness_cell(page).inner_text()
    assert float(thickness_after) - float(thickness_before) == pytest.approx(40 * 4 * 0.07, abs=1)
    page.reload()
    expect(locate_thickness_cell(page)).to_have_text(thickness_after)
    builders.wait_until(lambda: read_output_table()[0]["edited"])
    assert f"{float(read_output_table()[0]['thickness_um']):.1f}" == thickness_after
    page.keyboard.press("z")
    expect(locate_thickness_cell(page)).to_have_text(thickness_before)


def test_queue_is_operable_by_keyboard(page, start_review, read_output_table):
    for index in range(2):
        builders.write_dicom(
            f"scans/{index}.dcm",
            phantom(pattern="raster", frames=3, seed=index).pixels,
            SliceThickness=0.25,
        )
    server = start_review()
    page.keyboard.press("ArrowDown")
    expect(page.locator("#frame-label")).to_contain_text("Frame 2")
    page.keyboard.press("2")
    expect(page.locator("[data-layer=csi]")).to_have_attribute("aria-pressed", "false")
    for key in [
        "c",
        "Shift+ArrowDown",
        "Space",
        *["Shift+ArrowRight", "Shift+ArrowDown"] * 8,
        "Space",
    ]:
        page.keyboard.press(key)
    expect(page.locator("#save-state")).to_have_text("edits saved")
    page.keyboard.press("a")
    expect(page.locator("#progress-label")).to_have_text("1 of 2 judged")
    wait_for_verdict_delay(page)
    page.keyboard.press("r")
    page.keyboard.type("blink <b>")
    page.keyboard.press("Enter")
    expect(page.locator("#reason")).to_have_text("rejected in review: blink <b>.")
    expect(page.locator("#message")).to_contain_text("All are judged")
    server.terminate()
    assert server.wait() == 0
    assert {(row["verdict"], row["edited"]) for row in read_output_table()} == {
        ("accepted", "yes"),
        ("rejected", ""),
    }


def test_undo_navigates_to_scan_and_frame_of_last_action(
    page, start_review, volume_scan, line_scans
):
    start_review()
    page.locator("#queue li", has_text="volume").click()
    press_keys(page, "c", "ArrowDown")
    wait_until_idle(page)
    drag_mouse(page, (100, 270), (400, 270))
    press_keys(page, "ArrowUp", "ArrowUp")
    page.locator("#queue li", has_text="a.dcm").click()
    wait_for_verdict_delay(page)
    press_keys(page, "a", "z")
    expect(page.locator("#message")).to_contain_text("Undone: the acceptance (a.dcm)")
    expect(page.locator("#name")).to_have_text("a.dcm")
    press_keys(page, "z")
    expect(page.locator("#message")).to_contain_text("a line (volume.dcm, frame 3)")
    expect(page.locator("#frame-label")).to_contain_text("Frame 3")
    assert not load_saved_actions()


def test_lines_drawn_during_save_or_frame_change_are_all_saved(page, start_review, volume_scan):
    start_review()
    Path("slow").touch()
    press_keys(page, "c")
    drag_mouse(page, (50, 260), (150, 260))
    drag_mouse(page, (200, 262), (300, 262))
    press_keys(page, "ArrowDown")
    drag_mouse(page, (350, 264), (450, 264))
    page.wait_for_timeout(100)
    wait_until_idle(page)
    drawn = [(action["frame"], round(action["points"][0][1])) for action in load_saved_actions()]
    assert drawn == [(2, 260), (2, 262), (3, 264)]


@pytest.mark.parametrize(
    "accidental_input", ["double click", "two presses", "rejected line", "clicked points"]
)
def test_verdict_is_not_saved_for_undisplayed_result(
    page, start_review, line_scans, accidental_input
):
    start_review()
    if accidental_input == "double click":
        page.locator("button.accept").dblclick(delay=60)
    elif accidental_input == "two presses":
        press_keys(page, "a", "a")
    elif accidental_input == "clicked points":
        press_keys(page, "c")
        for column in (100, 300):
            page.mouse.click(*to_screen_coordinates(page, column, 270))
        press_keys(page, "a")
    else:
        Path("slow").touch()
        press_keys(page, "c")
        drag_mouse(page, (100, 100), (300, 100))
        press_keys(page, "a")
        expect(page.locator("#message")).to_contain_text("the CSI must lie below BM")
    wait_for_verdict_delay(page)
    expected_kinds = {"rejected line": [], "clicked points": ["draw"]}.get(
        accidental_input, ["accept"]
    )
    assert [action["kind"] for action in load_saved_actions()] == expected_kinds


def test_invalid_drags_are_ignored_and_clicked_points_draw_in_enhanced_view(page, start_review):
    builders.write_dicom("scans/a.dcm", phantom(tilt_deg=4).pixels)
    start_review()
    press_keys(page, "c")
    drag_mouse(page, (280, 100), (281, 100))
    drag_mouse(page, (100, 260), (300, 560))
    expect(page.locator("#message")).to_contain_text("ran out of the view")
    press_keys(page, "z", "v")
    wait_until_idle(page)
    for column in (0.5, 200, 400, 559):  # BM is flat at row 120 there
        page.mouse.click(*to_screen_coordinates(page, column, 200))
    assert not load_saved_actions()
    press_keys(page, "Enter")
    expect(page.locator("#save-state")).to_have_text("edits saved")
    assert float(locate_thickness_cell(page).inner_text()) == pytest.approx(320, abs=3)


def test_shortcuts_open_suggested_frame_and_apply_suggestion(page, start_review):
    pixels = phantom(pattern="raster", frames=9).pixels.copy()
    # Attenuate the signal gradually: after an abrupt cut-off the network has no suggestion.
    attenuation = np.exp(-np.arange(220) / 20)[:, None]
    noise = np.random.default_rng(0).normal(18, 9, (4, 220, 560))
    pixels[5:, 180:] = (pixels[5:, 180:] * attenuation + noise * (1 - attenuation)).clip(1, 255)
    builders.write_dicom("scans/a.dcm", pixels, SliceThickness=0.25)
    start_review(quantify_arguments=["scans"])
    frame = page.locator("#suggested-frame").inner_text().split()[-2]
    press_keys(page, "n", "t")
    expect(page.locator("#frame-label")).to_contain_text(f"Frame {frame} ")
    expect(page.locator("#save-state")).to_have_text("edits saved")
    [action] = load_saved_actions()
    assert action["frame"] == int(frame) >= 5 and action["suggested"]


def test_disputed_scan_is_listed_first_and_adjudicated_by_one_click(
    page, cli, start_review, line_scans, read_output_table
):
    cli("quantify", "scans", "--method", "graph")
    ReviewClient("Ann").select_scan("b.dcm").draw_line("csi", 270)
    ReviewClient("Bo").select_scan("b.dcm").post_action({"kind": "accept"})
    server = start_review("--grader", "Cy", quantify_arguments=None)
    expect(page.locator("#queue li").first).to_contain_text("b.dcmdisputed")
    expect(page.locator("#graders")).to_contain_text("The graders disagree")
    page.get_by_text("Keep Ann's").click()
    expect(page.locator("#graders h2")).to_have_text("The tables have Ann's, as Cy chose")
    server.terminate()
    server.wait()
    assert {row["settled_by"] for row in read_output_table() if row["grader"] == "Ann"} == {"Cy"}


def test_locked_table_is_reported_and_updated_after_unlock(
    page, start_review, line_scans, read_output_table
):
    start_review()
    Path("locked").touch()
    drag_mouse(page, (280, 250), (280, 290))
    expect(page.locator("#table-error")).to_contain_text("close it in Excel", timeout=15_000)
    press_keys(page, "a")
    expect(page.locator("#progress-label")).to_have_text("1 of 3 judged")
    Path("locked").unlink()
    expect(page.locator("#table-error")).to_be_hidden(timeout=15_000)
    builders.wait_until(
        lambda: any(row["verdict"] and row["edited"] for row in read_output_table())
    )


def test_reject_dialog_cancels_and_focused_control_receives_keys(page, start_review, line_scans):
    start_review()
    name = page.locator("#name").inner_text()
    press_keys(page, "r", "Space", "Enter")
    page.get_by_text("Cancel").click()
    page.locator("#brightness").focus()
    press_keys(page, "ArrowRight")
    expect(page.locator("#brightness")).to_have_value("1.1")
    page.locator("[data-tool=fovea]").focus()
    press_keys(page, "Space")
    expect(page.locator("[data-tool=fovea]")).to_have_attribute("aria-pressed", "true")
    assert page.locator("#name").inner_text() == name and not load_saved_actions()


def test_tab_with_expired_token_shows_explanation(page, start_review, line_scans):
    server = start_review()
    server.terminate()
    server.wait()
    start_review("--port", page.evaluate("location.port"), quantify_arguments=None, open_page=False)
    press_keys(page, "a")
    expect(page.locator("#message")).to_contain_text("a review that has been stopped")


def test_no_control_is_covered_at_1024_pixels(page, start_review, volume_scan):
    page.set_viewport_size({"width": 1024, "height": 768})
    start_review()
    covered_controls = page.evaluate("""() =>
        [...document.querySelectorAll("main :is(button, input)")]
        .filter((control) => {
          const { left, right, top, height } = control.getBoundingClientRect();
          const getElementAt = (x) => document.elementFromPoint(x, top + height / 2);
          return height && ![left + 2, right - 2].every((x) => control.contains(getElementAt(x)));
        }).map((control) => control.outerHTML)""")
    assert not covered_controls
