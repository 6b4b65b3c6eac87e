"""Which values `compare` counts, and what it reports of stale results."""

from pathlib import Path

import pytest

import builders


def get_statistic(rows, measure, statistic):
    [value] = (
        row["value"] for row in rows if (row["measure"], row["statistic"]) == (measure, statistic)
    )
    return value


def test_unaccepted_review_values_are_excluded_unless_requested(cli):
    Path("a.csv").write_text("scan,status,thickness_um\n1,myopic,200\n2,,250\n3,,300\n4,,350")
    Path("b.csv").write_text(
        "scan,status,verdict,thickness_um\n"
        "1,ok,,210\n2,ok,,260\n3,review,accepted,310\n4,review,,560"
    )
    outcome = cli.json("compare", "a.csv", "b.csv")
    assert get_statistic(outcome.rows, "thickness_um", "mean_error") == 10
    assert get_statistic(outcome.rows, "thickness_um", "coverage") == 0.75
    assert "b.csv: 1 row(s) have values that ask for review, which are left out" in outcome.stderr
    outcome = cli.json("compare", "a.csv", "b.csv", "--unreviewed")
    assert get_statistic(outcome.rows, "thickness_um", "mean_error") == 60
    assert "which are counted" in outcome.stderr


def test_table_with_only_review_values_is_rejected(cli):
    Path("a.csv").write_text("scan,status,thickness_um\n1,review,200")
    outcome = cli("compare", "a.csv", "a.csv")
    assert outcome.exit_code == 2 and "add --unreviewed" in outcome.stderr


@pytest.mark.parametrize("source", ["choroidkit-out", "choroidkit-out/measurements.csv"])
def test_stale_results_are_reported_with_exit_code_1(cli, source):
    cli("quantify", builders.write_small_line_scan("a.dcm"), "--method", "graph")
    arguments = ("compare", source, source, "--column", "thickness_um")
    assert cli(*arguments).exit_code == 0
    builders.write_small_line_scan("a.dcm", 300)
    outcome = cli(*arguments)
    assert outcome.exit_code == 1 and "Out of date" in outcome.stderr


@pytest.mark.parametrize("arguments", [("compare", "a.csv", "a.csv"), ("summarise", "a.csv")])
def test_stale_rows_of_copied_table_are_reported(cli, arguments):
    Path("a.csv").write_text(
        "scan,region,status,thickness_um,out_of_date\n1,whole,ok,200,\n2,whole,ok,250,changed"
    )
    assert "a.csv: 1 row(s) are out of date" in cli(*arguments).stderr
