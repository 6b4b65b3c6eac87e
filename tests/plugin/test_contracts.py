"""The built-in steps pass the contract checks of `choroidkit.testing`."""

import pytest

from choroidkit.testing import check_estimator, check_quantifier
from choroidkit_estimators import DirectEstimator, GraphEstimator, ResUNetEstimator
from choroidkit_quantifiers import CVIQuantifier, ThicknessQuantifier


@pytest.mark.parametrize(
    ("estimator", "tolerance_um"),
    [(ResUNetEstimator, 10), (DirectEstimator, 35), (GraphEstimator, 25)],
)
def test_estimators_satisfy_contract(estimator, tolerance_um):
    check_estimator(estimator(), tolerance_um)


@pytest.mark.parametrize("quantifier", [ThicknessQuantifier, CVIQuantifier])
def test_quantifiers_satisfy_contract(quantifier):
    check_quantifier(quantifier())
