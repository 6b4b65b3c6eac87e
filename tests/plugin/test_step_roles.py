"""The core finds built-in steps by the roles that they declare, never by name."""

import ast
from pathlib import Path

import choroidkit
from builders import write_small_line_scan
from choroidkit.plugin.registry import get_registry
from choroidkit_estimators import GraphEstimator

# Step names that are also a column, a keyword argument, an array or a word in users' files.
AMBIGUOUS_NAMES = {"thickness", "cvi", "retina", "mask", "image", "device", "pictures"}
# Older stored formats are defined in terms of the steps of their time.
MIGRATION_MODULES = {"migrations"}


def find_step_names(tree, step_names):
    """Yield the literals that name a step. An ambiguous one counts only as a constant's value."""
    constant_values = [node.value for node in tree.body if isinstance(node, ast.Assign)]
    for node in ast.walk(tree):
        is_step_name = isinstance(node, ast.Constant) and node.value in step_names
        if is_step_name and (node.value not in AMBIGUOUS_NAMES or node in constant_values):
            yield node


def test_core_source_contains_no_built_in_step_name():
    step_names = {
        entry.step.name for entry in get_registry().entries if entry.package == "choroidkit"
    }
    assert {"resunet", "vessels", "masks"} <= step_names
    occurrences = [
        f"{path}:{node.lineno}: {node.value}"
        for path in Path(choroidkit.__file__).parent.rglob("*.py")
        # `choroidkit.testing` runs the product as a user would.
        if path.stem not in {*MIGRATION_MODULES, "testing"}
        for node in find_step_names(ast.parse(path.read_text(encoding="utf-8")), step_names)
    ]
    assert occurrences == []


def test_any_estimator_can_declare_a_cross_check():
    class CheckedEstimator(GraphEstimator):
        cross_check_method = "direct"

    [scan] = choroidkit.read(write_small_line_scan("a.dcm"))
    assert "cross_check_um" in choroidkit.measure(scan, method=CheckedEstimator()).rows[0]
    assert "cross_check_um" not in choroidkit.measure(scan, method="graph").rows[0]
