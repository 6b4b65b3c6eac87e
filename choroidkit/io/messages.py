"""The `choroidkit` logger, and the handler that passes its messages to an API call's `say`.

The destination of messages is a context variable, so concurrent calls never receive each other's.
A new thread must run in a copy of its parent's context. A worker process must defer its messages
and return them.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import NamedTuple, ParamSpec, TypeVar

MessageCallback = Callable[[str], None]
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class Message(NamedTuple):
    level: int
    text: str


def ignore_message(text: str) -> None:
    """Discard `text`. This is the default `say` callback."""


class _Destination(NamedTuple):
    callback: MessageCallback = ignore_message
    # Returns False for a record that no handler may receive, not even the application's.
    record_filter: Callable[[logging.LogRecord], bool] = lambda _: True


_NO_DESTINATION = _Destination()
_destination = ContextVar("message_destination", default=_NO_DESTINATION)


class _CallbackHandler(logging.Handler):
    def handle(self, record: logging.LogRecord) -> bool:
        # Unlike `emit`, this holds no lock, so a callback that blocks delays no other call.
        _destination.get().callback(record.getMessage())
        return True


logger = logging.getLogger("choroidkit")
logger.setLevel(logging.INFO)
# The root logger's handlers would print messages that `say` has printed, or that nobody requested.
logger.propagate = False
logger.addFilter(lambda record: _destination.get().record_filter(record))
logger.addHandler(_CallbackHandler())


@contextmanager
def _set_destination(destination: _Destination) -> Iterator[None]:
    logger.disabled = False  # `logging.config` disables every logger that it does not name
    token = _destination.set(destination)
    try:
        yield
    finally:
        _destination.reset(token)


def route_messages(
    callback: MessageCallback,
    record_filter: Callable[[logging.LogRecord], bool] = _NO_DESTINATION.record_filter,
) -> AbstractContextManager[None]:
    """Pass each message of the block that `record_filter` accepts to `callback`."""
    outer_context = copy_context()  # a callback that logs must not receive its own message
    return _set_destination(
        _Destination(lambda text: outer_context.copy().run(callback, text), record_filter)
    )


def route_messages_to_say(
    function: Callable[_Parameters, _Result],
) -> Callable[_Parameters, _Result]:
    """Decorate a public function, so that its keyword argument `say` receives its messages."""

    @wraps(function)
    def call_function(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        callback = kwargs.get("say")
        with route_messages(callback if callable(callback) else ignore_message):
            return function(*args, **kwargs)

    return call_function


@contextmanager
def collect_messages(callback: MessageCallback) -> Iterator[list[str]]:
    """Like `route_messages`, but drop repeated messages, and yield the list of the others."""
    texts: list[str] = []

    def add_if_new(record: logging.LogRecord) -> bool:
        if is_new := record.getMessage() not in texts:
            texts.append(record.getMessage())
        return is_new

    with route_messages(callback, add_if_new):
        yield texts


@contextmanager
def defer_messages() -> Iterator[list[Message]]:
    """Yield a list that receives the block's messages instead of any handler, to log later."""
    messages: list[Message] = []

    def store_record(record: logging.LogRecord) -> bool:
        messages.append(Message(record.levelno, record.getMessage()))
        return False

    with route_messages(ignore_message, store_record):
        yield messages
