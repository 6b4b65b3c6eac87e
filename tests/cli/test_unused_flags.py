"""A flag that cannot take effect is rejected or reported."""

from pathlib import Path

import pytest

import builders


@pytest.fixture(autouse=True)
def stored_results(cli, temporary_working_directory):
    Path("list.csv").write_text(
        f"path,subject,visit,age\n{builders.write_small_line_scan('a.dcm')},s1,1,40"
    )
    cli("quantify", "list.csv", "--method", "graph")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--adjust age", "--adjust applies to differences between groups, so it needs --by"),
        ("--change --adjust age", "needs --by"),
        ("--reference 1", "needs --by"),
        ("--change --reference 1", "needs --by"),
        ("choroidkit-out/measurements.csv --baseline 1", "--baseline needs the scans"),
    ],
)
def test_summarise_rejects_flag_without_effect(cli, arguments, expected_message):
    result = cli("summarise", *arguments.split())
    assert result.exit_code == 2 and expected_message in result.stderr
    assert not Path("choroidkit-summary").exists()


def test_export_reports_options_of_unselected_exporter(cli):
    message = "The options of 'xlsx' were not used"
    assert message in cli("export", "--to", "masks", "--xlsx-regions", "whole").stderr
    assert "not used" not in cli("export", "--to", "xlsx", "--xlsx-regions", "whole").stderr
