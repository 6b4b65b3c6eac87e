"""Quantifiers of thickness, CVI, vessels and the retina, and the Niblack segmenters."""

from choroidkit import Quantifier, Segmenter, hookimpl
from choroidkit_quantifiers.cvi import CVIQuantifier
from choroidkit_quantifiers.protocols import PROTOCOLS
from choroidkit_quantifiers.retina import RetinaQuantifier
from choroidkit_quantifiers.thickness import ThicknessQuantifier
from choroidkit_quantifiers.vessels import VesselQuantifier


@hookimpl
def choroidkit_segmenters() -> list[type[Segmenter]]:
    return list(PROTOCOLS.values())


@hookimpl
def choroidkit_quantifiers() -> list[type[Quantifier]]:
    return [ThicknessQuantifier, CVIQuantifier, VesselQuantifier, RetinaQuantifier]
