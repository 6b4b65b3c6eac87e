"""The review server. It listens only on loopback, and requires a token generated at start-up."""

import logging
import secrets
import signal
import socket
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import flask
from werkzeug.exceptions import BadRequest, Forbidden, HTTPException, NotFound
from werkzeug.serving import make_server

from choroidkit.data.options import Options
from choroidkit.edits.actions import Action
from choroidkit.errors import ChoroidkitError, UsageError, describe
from choroidkit.io.messages import logger
from choroidkit.review import images, serializers
from choroidkit.review.scan_state import ScanState
from choroidkit.review.session import ReviewSession
from choroidkit.review.table_writer import BackgroundTableWriter
from choroidkit.review.validation import InvalidActionError
from choroidkit.store.edit_files import ConflictError

LOOPBACK = "127.0.0.1"
_STATIC_DIRECTORY = Path(__file__).parent / "static"
_MIME_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


_INVALID_TOKEN_MESSAGE = (
    "This tab belongs to a review that has been stopped. Its edits were saved. Open the address "
    "that `choroidkit review` printed last."
)


class _ActionRequest(Options):
    revision: int
    # The `display_hash` of the result that the page displayed.
    shown: str
    # The index of the frame to serialise in the response.
    frame: int
    action: Action


def create_app(
    session: ReviewSession, token: str, port: int, get_table_error: Callable[[], str] = str
) -> flask.Flask:
    """Create the Flask application for `session`.

    `token` is the first segment of every path, because a cookie would also be sent to other local
    servers. `get_table_error` returns why the tables cannot be written, or an empty string.
    """
    app = flask.Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = 2 * 2**20
    blueprint = flask.Blueprint("page", __name__, url_prefix=f"/{token}")

    @app.before_request
    def validate_request() -> None:
        if flask.request.headers.get("Host") not in (f"{LOOPBACK}:{port}", f"localhost:{port}"):
            raise Forbidden("This server answers only under its own address.")
        if not secrets.compare_digest(flask.request.path.split("/")[1].encode(), token.encode()):
            raise Forbidden(_INVALID_TOKEN_MESSAGE)

    @app.errorhandler(HTTPException)
    def handle_http_error(error: HTTPException) -> tuple[dict[str, Any], int] | HTTPException:
        is_api_request = "/api/" in flask.request.path
        return ({"error": error.description}, error.code or 500) if is_api_request else error

    @app.after_request
    def add_security_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_SECURITY_HEADERS)
        return response

    @app.errorhandler(ChoroidkitError)
    def handle_choroidkit_error(error: ChoroidkitError) -> tuple[dict[str, str], int]:
        text, is_conflict = describe(error), isinstance(error, ConflictError)
        if session.blind and not (is_conflict or isinstance(error, InvalidActionError)):
            text = "This scan cannot be opened or saved."  # the error may contain a file name
        return {"error": text[:1].upper() + text[1:]}, 409 if is_conflict else 422

    @contextmanager
    def lock_scan(index: int, *frames: int) -> Iterator[ScanState]:
        with session.lock:
            if index >= len(session):
                raise NotFound
            state = session.open_scan(index)
            if not all(0 <= frame < len(state.analysis.scan.frames) for frame in frames):
                raise NotFound
            yield state

    @blueprint.get("/")
    @blueprint.get("/<name>")
    def get_static_file(name: str = "index.html") -> flask.Response:
        # The Windows registry may map .js to a MIME type that browsers reject for a module.
        return flask.send_from_directory(
            _STATIC_DIRECTORY, name, mimetype=_MIME_TYPES.get(Path(name).suffix)
        )

    @blueprint.get("/api/queue")
    def get_queue() -> dict[str, Any]:
        session_info = {
            "grader": session.grader,
            "blind": session.blind,
            "unread": session.unreadable_count,
        }
        grader_note = None if session.blind else session.results.grader_filter_note
        with session.lock:
            return {**session_info, "whose": grader_note, "scans": session.list_queue()}

    @blueprint.get("/api/tables")
    def get_table_status() -> dict[str, str]:
        return {"problem": get_table_error()}

    @blueprint.get("/api/scans/<int:index>")
    def get_scan(index: int) -> dict[str, Any]:
        defer_slow_quantifiers = "quick" in flask.request.args
        with lock_scan(index) as state:
            grader_edits = state.grader_edits
        if state.has_slow_quantifiers and not defer_slow_quantifiers:
            state.compute_edited_result(grader_edits)  # fills the cache without `session.lock`
        with session.lock:
            return serializers.serialize_scan(session, index, defer_slow_quantifiers)

    @blueprint.get("/api/scans/<int:index>/<int:frame>")
    def get_frame(index: int, frame: int) -> dict[str, Any]:
        with lock_scan(index, frame):
            return serializers.serialize_frame(session, index, frame)

    @blueprint.get("/api/scans/<int:index>/<int:frame>/image")
    def get_frame_image(index: int, frame: int) -> flask.Response:
        with lock_scan(index, frame) as state:
            content = images.encode_frame_bmp(state.analysis, frame, "clear" in flask.request.args)
            return flask.Response(content, mimetype="image/bmp")

    @blueprint.get("/api/scans/<int:index>/<int:frame>/lumen")
    def get_lumen_overlay(index: int, frame: int) -> dict[str, str | None]:
        with lock_scan(index, frame) as state:
            return {
                "url": images.encode_lumen_url(state.analysis, frame, "clear" in flask.request.args)
            }

    @blueprint.post("/api/scans/<int:index>")
    def post_action(index: int) -> dict[str, Any]:
        try:
            action_request = _ActionRequest.checked(flask.request.get_json(), "edit")
        except UsageError as error:
            raise BadRequest(str(error)) from error
        with lock_scan(index, action_request.frame, getattr(action_request.action, "frame", 0)):
            session.add_action(
                index, action_request.action, action_request.revision, action_request.shown
            )
            return {
                "scan": serializers.serialize_scan(session, index, defer_slow_quantifiers=True),
                "frame": serializers.serialize_frame(session, index, action_request.frame),
            }

    @blueprint.post("/api/<any(undo, redo):step>")
    def post_history_step(step: Literal["undo", "redo"]) -> dict[str, Any]:
        with session.lock:
            if (applied := session.apply_history_step(step)) is None:
                raise InvalidActionError(f"There is nothing to {step}.")
            index, action = applied
            return {"index": index, "kind": action.kind, "frame": getattr(action, "frame", None)}

    app.register_blueprint(blueprint)
    return app


def serve_review(session: ReviewSession, port: int, open_browser: bool) -> None:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise UsageError(f"--port {port}: {describe(error)}") from error
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it would log the token
    table_writer = BackgroundTableWriter(session.results)
    app = create_app(session, token, port, lambda: table_writer.error_message)
    server = make_server(LOOPBACK, port, app, threaded=True, fd=listener.fileno())
    url = f"http://{LOOPBACK}:{port}/{token}/"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listener, table_writer:
        session.on_edit = table_writer.schedule_update
        print(url, flush=True)
        logger.info(
            f"Reviewing {len(session)} scan(s) as '{session.grader}'. Each edit is saved at "
            "once. Ctrl+C stops."
        )
        if open_browser:
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        server.serve_forever()
