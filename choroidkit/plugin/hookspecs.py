"""The six hooks. A plugin is a module registered under the entry-point group `choroidkit`."""

from collections.abc import Callable, Iterable
from typing import Any

import pluggy

from choroidkit.plugin.steps import BaseExporter, Estimator, Quantifier, Reader, Segmenter

hookspec = pluggy.HookspecMarker("choroidkit")
hookimpl = pluggy.HookimplMarker("choroidkit")


@hookspec
def choroidkit_readers() -> Iterable[type[Reader]]:
    """Return the plugin's reader classes."""
    raise NotImplementedError


@hookspec
def choroidkit_estimators() -> Iterable[type[Estimator]]:
    """Return the plugin's estimator classes; `--method` selects one of them."""
    raise NotImplementedError


@hookspec
def choroidkit_segmenters() -> Iterable[type[Segmenter]]:
    """Return the plugin's segmenter classes; `--cvi-protocol` selects one of them."""
    raise NotImplementedError


@hookspec
def choroidkit_quantifiers() -> Iterable[type[Quantifier]]:
    """Return the plugin's quantifier classes; each gets a flag of its name."""
    raise NotImplementedError


@hookspec
def choroidkit_exporters() -> Iterable[type[BaseExporter[Any, Any]]]:
    """Return the plugin's exporter classes; `export --to` selects one of them."""
    raise NotImplementedError


@hookspec
def choroidkit_commands() -> Iterable[Callable[..., None]]:
    """Return functions that become Typer commands under their own names."""
    raise NotImplementedError
