"""A client that calls the review server's API as the page does, without a browser."""

from choroidkit.pipeline.refresh import load_results
from choroidkit.review.server import create_app
from choroidkit.review.session import ReviewSession
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY

BASE_URL = "http://127.0.0.1:8000"


class ReviewClient:
    def __init__(self, grader="default", blind=False, index=0):
        self.session, self.index = (
            ReviewSession(load_results(DEFAULT_RESULTS_DIRECTORY), grader, blind),
            index,
        )
        self.client = create_app(self.session, "token", 8000).test_client()

    def get(self, path):
        return self.client.get(f"/token/api/{path}", base_url=BASE_URL)

    def select_scan(self, name):
        [self.index] = (entry["index"] for entry in self.queue if entry["name"] == name)
        return self

    @property
    def queue(self):
        return self.get("queue").json["scans"]

    @property
    def scan(self):
        return self.get(f"scans/{self.index}").json

    def get_frame(self, frame=0):
        return self.get(f"scans/{self.index}/{frame}").json

    def post_action(self, action, displayed_scan=None):
        if action in ("undo", "redo"):
            return self.client.post(f"/token/api/{action}", json={}, base_url=BASE_URL)
        displayed_scan = displayed_scan or self.scan
        body = {
            "revision": displayed_scan["revision"],
            "shown": displayed_scan["shown"],
            "action": action,
        }
        return self.client.post(
            f"/token/api/scans/{self.index}",
            json=body | {"frame": action.get("frame", 0)},
            base_url=BASE_URL,
        )

    def draw_line(self, boundary, row, start=0, end=560):
        return self.draw_polyline([(start, row), (end, row)], boundary=boundary).json

    def draw_polyline(self, points, frame=0, boundary="csi", **overrides):
        action = {"kind": "draw", "frame": frame, "boundary": boundary, "points": points}
        return self.post_action(action | {"steers": True} | overrides)
