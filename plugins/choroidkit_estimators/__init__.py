"""The estimators and the `learned` segmenter. torch is imported only when a network runs."""

from choroidkit import Estimator, Segmenter, hookimpl
from choroidkit_estimators.graph import GraphEstimator
from choroidkit_estimators.neural import DirectEstimator, ResUNetEstimator
from choroidkit_estimators.precomputed import DeviceEstimator, MaskEstimator
from choroidkit_estimators.vessels import LearnedSegmenter


@hookimpl
def choroidkit_estimators() -> list[type[Estimator]]:
    return [ResUNetEstimator, DirectEstimator, GraphEstimator, DeviceEstimator, MaskEstimator]


@hookimpl
def choroidkit_segmenters() -> list[type[Segmenter]]:
    return [LearnedSegmenter]
