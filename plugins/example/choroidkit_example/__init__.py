"""An example plugin with one step of each kind."""

from choroidkit import Estimator, Exporter, Quantifier, Reader, Segmenter, hookimpl
from choroidkit_example.calibre import CalibreQuantifier
from choroidkit_example.curves import CurvesExporter
from choroidkit_example.darker import DarkerSegmenter
from choroidkit_example.reader import NpzReader
from choroidkit_example.slab import SlabEstimator


@hookimpl
def choroidkit_readers() -> list[type[Reader]]:
    return [NpzReader]


@hookimpl
def choroidkit_estimators() -> list[type[Estimator]]:
    return [SlabEstimator]


@hookimpl
def choroidkit_quantifiers() -> list[type[Quantifier]]:
    return [CalibreQuantifier]


@hookimpl
def choroidkit_segmenters() -> list[type[Segmenter]]:
    return [DarkerSegmenter]


@hookimpl
def choroidkit_exporters() -> list[type[Exporter]]:
    return [CurvesExporter]
