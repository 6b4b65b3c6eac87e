"""The report in a browser."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

import builders
from choroidkit.testing import phantom

HTML_FILE_NAME = "<img src=x onerror=alert(1)>.dcm"
SCANS = {
    HTML_FILE_NAME: (260, "AMD"),
    "b.dcm": (90, "AMD"),
    "c.dcm": (330, "control"),
    "d.dcm": (150, "AMD"),
}


@pytest.fixture
def name_cells(page, cli):
    rows = ["path,diagnosis"]
    for name, (thickness_um, diagnosis) in SCANS.items():
        builders.write_dicom(name, phantom(thickness_um).pixels)
        rows.append(f"{name},{diagnosis}")
    for index in range(20):
        Path(f"empty-{index}.dcm").touch()
        rows.append(f"empty-{index}.dcm,</script>")
    Path("list.csv").write_text("\n".join(rows))
    cli("quantify", "list.csv")
    cli("report")
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(Path("choroidkit-out/report/index.html").absolute().as_uri())
    yield page.locator("td.name")
    assert all(url.startswith("file:") for url in requested_urls)


def test_filter_and_sort_order_persist_across_scan_pages_and_history(page, name_cells):
    page.locator("select[name=diagnosis]").select_option("AMD")
    page.locator("th", has_text="Subfoveal").click()
    expect(name_cells).to_have_text(["b.dcm", "d.dcm", HTML_FILE_NAME])
    name_cells.first.locator("a").click()
    page.wait_for_load_state()
    assert page.locator("img").first.evaluate("image => image.naturalWidth") > 0
    page.go_back()
    expect(name_cells).to_have_text(["b.dcm", "d.dcm", HTML_FILE_NAME])
    name_cells.first.locator("a").click()
    page.get_by_role("link", name="Next").click()
    expect(page.locator("h1")).to_contain_text("d.dcm")
    expect(page.locator("#position")).to_have_text("2 of 3")
    page.get_by_text("All scans").click()
    expect(name_cells).to_have_text(["b.dcm", "d.dcm", HTML_FILE_NAME])


def test_status_filter_empty_result_message_and_print_view(page, name_cells):
    page.locator(".counts .failed").click()
    expect(name_cells).to_have_count(20)
    page.locator("#filter").fill("amd")
    expect(page.locator("#matches")).to_contain_text("None of 24 fit")
    page.locator("#clear-filters").click()
    page.locator("#filter").fill("amd line")
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator("#matches")).to_have_text("3 of 24 fit the filter (text: amd line).")
    expect(page.locator("#matches")).to_be_visible()
    expect(page.locator("details li", has_text="empty-19.dcm")).to_be_visible()
