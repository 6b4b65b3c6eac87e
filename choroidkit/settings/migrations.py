"""Convert pipeline files of older formats to the current one."""

from typing import Any

PIPELINE_FORMAT_VERSION = 2


def migrate_pipeline(document: dict[str, Any]) -> dict[str, Any]:
    """Return the parsed, unvalidated TOML `document` in the current format.

    A file without `format` has format 1, whose read options override the scan's file unless the
    job sets `override`. Invalid values pass through, for validation to report.
    """
    if document.get("format", 1) != 1 or "job" not in document:
        return document
    jobs = document["job"] if isinstance(document["job"], list) else [document["job"]]
    jobs = [{"override": True} | job if isinstance(job, dict) else job for job in jobs]
    return document | {"job": jobs}
