"""Time a review edit, from the request to the response and to the update of the tables.

    python benchmarks/review_latency.py RESULTS

It edits the least certain scan, in a copy of the results directory.
"""

import shutil
import statistics
import sys
import time
from pathlib import Path

from choroidkit.pipeline.refresh import load_results
from choroidkit.review.server import create_app
from choroidkit.review.session import ReviewSession
from choroidkit.review.table_writer import BackgroundTableWriter

EDIT_COUNT = 7


def time_edits(results_directory):
    session = ReviewSession(load_results(results_directory), "benchmark", blind=False)
    client = create_app(session, "token", 80).test_client()
    request_options, table_path = (
        {"headers": {"Host": "localhost:80"}},
        results_directory / "measurements-wide.csv",
    )
    scan = client.get("/token/api/scans/0?quick", **request_options).json
    response_times_s, table_times_s = [], []
    with BackgroundTableWriter(session.results) as table_writer:
        session.on_edit = table_writer.schedule_update
        for edit_index in range(EDIT_COUNT):
            frame = scan["shape"][0] * (edit_index + 2) // (EDIT_COUNT + 4)
            csi = client.get(f"/token/api/scans/0/{frame}", **request_options).json["csi"]
            left, top = scan["origin"]
            points = [(left + x, top + row + 3) for x, row in enumerate(csi) if row is not None]
            action = {"kind": "draw", "frame": frame, "boundary": "csi", "points": points}
            body = {name: scan[name] for name in ("revision", "shown")}
            body |= {"frame": frame, "action": action | {"steers": True}}
            initial_mtime_ns, start = table_path.stat().st_mtime_ns, time.perf_counter()
            scan = client.post("/token/api/scans/0", json=body, **request_options).json["scan"]
            response_times_s.append(time.perf_counter() - start)
            while table_path.stat().st_mtime_ns == initial_mtime_ns:
                time.sleep(0.02)
            table_times_s.append(time.perf_counter() - start)
            time.sleep(0.5)
    print(
        f"{len(session)} scan(s), the first of {scan['shape']}: an edit is answered in "
        f"{1000 * statistics.median(response_times_s):.0f} ms "
        f"(at most {1000 * max(response_times_s):.0f}), and is "
        f"in the tables in {statistics.median(table_times_s):.2f} s "
        f"(at most {max(table_times_s):.2f})"
    )


if __name__ == "__main__":
    original_directory = Path(sys.argv[1])
    copied_directory = shutil.copytree(
        original_directory, original_directory.with_name(f"{original_directory.name}-timed")
    )
    try:
        time_edits(copied_directory)
    finally:
        shutil.rmtree(copied_directory)
