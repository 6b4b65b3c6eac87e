"""Write the report page and the images of one scan."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from choroidkit.data.arrays import Row
from choroidkit.errors import ChoroidkitError
from choroidkit.figures.scan_images import FrameImage, ScanImage, pictures, render_plain_image
from choroidkit.inputs.loading import load_preview_scan
from choroidkit.io.atomic import WriteError, write_atomically
from choroidkit.io.hashing import hash_values
from choroidkit.plugin.columns import TRAILING_COLUMNS
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.runtime import Runtime
from choroidkit.plugin.steps import Quantifier
from choroidkit.reporting.rendering import render_template
from choroidkit.results.rows import get_record_status
from choroidkit.store.analysis_loader import load_analysis
from choroidkit.store.schema import Record
from choroidkit.store.store import Store
from choroidkit.store.tasks import Task
from choroidkit.version import __version__

# Matches the file name of a scan's page or image. Group 1 is the page name, `SCAN.METHOD`.
_SCAN_FILE_PATTERN = re.compile(
    r"([\w-]+-[0-9a-f]{10}[-0-9]*\.[\w-]+)\.(html|(fundus|(frame|map)-[\w-]+)\.jpg)"
)
# Increase this when the rendering of pages or images changes, to invalidate existing ones.
_LAYOUT_VERSION = 3


def get_page_name(record: Record) -> str:
    return ".".join(record.key)


def write_scan_page(
    record: Record, name: str, store: Store, pages_directory: Path, runtime: Runtime
) -> str:
    """Write the page of `record` unless it is up to date, and return its fingerprint.

    The fingerprint is an HTML comment that changes with the page's inputs. A page whose images
    failed is written without it, so that the next report retries them.
    """
    page_name, regions = (
        get_page_name(record),
        record.regions or ({"region": "whole", **record.summary},),
    )
    page_path = pages_directory / f"{page_name}.html"
    fingerprint = (
        f"<!-- {hash_values(record.model_dump_json(), name, __version__, _LAYOUT_VERSION)} -->"
    )
    if page_path.exists() and page_path.read_bytes().endswith(fingerprint.encode()):
        return fingerprint
    for stale_path in pages_directory.glob(f"{page_name}.*.jpg") if page_path.exists() else ():
        if _SCAN_FILE_PATTERN.fullmatch(stale_path.name):
            stale_path.unlink()
    frames, maps, image_error = list[dict[str, Any]](), list[dict[str, Any]](), ""
    try:
        for scan_image in _iter_scan_images(record, store, runtime):
            images = frames if isinstance(scan_image, FrameImage) else maps
            images.append(
                _save_jpeg(scan_image, pages_directory / f"{page_name}.{scan_image.name}.jpg")
            )
    except WriteError:
        raise
    except (ChoroidkitError, OSError) as error:
        image_error = (
            f"No picture: {error}." if record.estimate else "No B-scan of it can be shown."
        )
    metadata = ((column.name, record.facts.get(column.name)) for column in TRAILING_COLUMNS)
    html = render_template(
        "scan.html",
        record=record,
        page=page_name,
        name=name,
        status=get_record_status(record),
        regions=regions,
        columns=_select_region_columns(regions),
        metadata={name: value for name, value in metadata if value is not None},
        frames=frames,
        maps=maps,
        image_error=image_error,
    )
    write_atomically(page_path, html + ("" if image_error else fingerprint))
    return fingerprint


def remove_stale_pages(pages_directory: Path, page_names: Collection[str]) -> None:
    for path in pages_directory.glob("*"):
        if (match := _SCAN_FILE_PATTERN.fullmatch(path.name)) and match[1] not in page_names:
            path.unlink()


def _iter_scan_images(record: Record, store: Store, runtime: Runtime) -> Iterator[ScanImage]:
    if record.estimate:
        yield from pictures(load_analysis(record, store, runtime))
    else:
        task = Task.from_record(record)
        yield render_plain_image(load_preview_scan(task.source, task.config.options, record.part))


def _save_jpeg(scan_image: ScanImage, path: Path) -> dict[str, Any]:
    buffer = io.BytesIO()
    scan_image.image.save(buffer, "JPEG", quality=85, subsampling=0)
    write_atomically(path, buffer.getvalue())
    return {"file": path.name, "name": scan_image.name, "size": scan_image.image.size}


def _select_region_columns(regions: Sequence[Row]) -> list[str]:
    """Return each quantifier's labelled columns, or its float columns if none has a label."""
    names = ["coverage", "inferred"]
    for quantifier in get_registry().get_steps(Quantifier).values():
        labelled_names = [column.name for column in quantifier.columns if column.label]
        numeric_names = (
            column.name
            for column in quantifier.columns
            if isinstance(regions[0].get(column.name), float)
        )
        names += labelled_names or numeric_names
    filled_names = {name for row in regions for name, value in row.items() if value is not None}
    filled_names -= {"thickness_px"} if "thickness_um" in filled_names else set()
    return [name for name in (*names, "thickness_at_least_um") if name in filled_names]
