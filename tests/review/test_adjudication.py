"""Conflicting edits by several graders are reported, and resolved only by adjudication."""

from pathlib import Path

import pytest

import builders
from choroidkit.review.table_writer import BackgroundTableWriter
from review_client import ReviewClient

ACCEPT, REJECT = {"kind": "accept"}, {"kind": "reject", "reason": "blink"}


def build_draw_action(row):
    return {"kind": "draw", "frame": 0, "boundary": "csi", "points": [(0, row), (560, row)]}


@pytest.fixture
def quantify_scans(cli, line_phantom):
    def write_and_quantify(names):
        for name in names:
            builders.write_dicom(f"scans/{name}.dcm", line_phantom.pixels)
        return cli.json("quantify", "scans", "--method", "graph").rows[0]

    return write_and_quantify


def post_actions(grader, *actions, name="a.dcm", blind=True):
    index = ReviewClient(grader).select_scan(name).index
    client = ReviewClient(grader, blind, index)
    if blind:  # a blind queue has a different order
        key = ReviewClient(grader).session.get_key(index)
        client.index = next(
            position
            for position in range(len(client.queue))
            if client.session.get_key(position) == key
        )
    for action in actions:
        assert client.post_action(action).status_code == 200


@pytest.mark.parametrize(
    ("first_actions", "second_actions"),
    [
        ([build_draw_action(270), ACCEPT], [ACCEPT]),
        ([ACCEPT], [build_draw_action(270), ACCEPT]),
        ([REJECT], [build_draw_action(270)]),
        ([build_draw_action(270), ACCEPT], [build_draw_action(280), ACCEPT]),
    ],
)
def test_dispute_sets_review_status_and_applies_first_correction(
    cli, quantify_scans, first_actions, second_actions
):
    quantify_scans("a")
    post_actions("Ann", *first_actions)
    post_actions("Bo", *second_actions)
    rows = cli.json("quantify").rows
    assert {(row["status"], row["verdict"]) for row in rows[:4]} == {("review", "disputed")}
    assert "graders disagree (Ann, Bo)" in rows[0]["reason"]
    assert rows[0]["thickness_um"] == pytest.approx(360, abs=1)
    assert "disagreement is settled" in cli("export-labels").stderr
    assert cli.json("summarise").rows[0]["missing"] == 1
    assert (
        ReviewClient("Cy").queue[0]["disputed"]
        and not ReviewClient("Cy", blind=True).scan["disputed"]
    )


@pytest.mark.parametrize(("action", "verdict"), [(ACCEPT, "accepted"), (REJECT, "rejected")])
def test_matching_verdicts_need_no_adjudication(cli, quantify_scans, action, verdict):
    quantify_scans("a")
    for grader in ("Ann", "Bo"):
        post_actions(grader, action)
    assert cli.json("quantify").rows[0]["verdict"] == verdict


def test_adjudication_is_valid_until_a_grader_edits_again(cli, quantify_scans):
    automatic_thickness_um = quantify_scans("a")["thickness_um"]
    post_actions("Ann", build_draw_action(270), ACCEPT)
    post_actions("Bo", ACCEPT)
    client = ReviewClient("Cy")
    graders = client.scan["graders"]
    assert [entry["did"] for entry in graders["work"]] == ["corrected, accepted", "accepted"]
    assert [len(entry["lines"]) for entry in client.get_frame()["others"]] == [1, 0]
    assert (
        client.scan["whose"] == "Ann's"
        and "keep one's work" in client.post_action(ACCEPT).json["error"]
    )
    adjudicate_action = {"kind": "settle", "chosen": "Bo", "between": graders["between"]}
    assert client.post_action(adjudicate_action).json["scan"]["status"] == "ok"
    row = cli.json("quantify").rows[0]
    names = ("status", "thickness_um", "grader", "settled_by")
    assert [row[name] for name in names] == ["ok", automatic_thickness_um, "Bo", "Cy"]
    post_actions("Ann", build_draw_action(275))
    assert cli.json("quantify").rows[0]["verdict"] == "disputed"
    assert client.post_action(adjudicate_action).status_code == 409
    post_actions("Ann", {"kind": "reset"})
    assert cli.json("quantify").rows[0]["verdict"] == "accepted"


def test_grader_filter_is_reported_and_persists_after_another_graders_edit(
    cli, quantify_scans, read_output_table
):
    quantify_scans("ab")
    post_actions("Ann", build_draw_action(270))
    assert "the edits of Ann" in cli("quantify", "--grader", "Ann").stderr
    client = ReviewClient("Bo").select_scan("b.dcm")
    assert "the edits of Ann" in client.get("queue").json["whose"]
    with BackgroundTableWriter(client.session.results) as table_writer:
        client.session.on_edit = table_writer.schedule_update
        client.draw_line("csi", 260)
    assert {(row["table_of"], row["grader"]) for row in read_output_table()} == {
        ("Ann", "Ann"),
        ("Ann", ""),
    }
    assert "grader Ann" in Path("choroidkit-out/methods.md").read_text("utf-8")
    assert {row["grader"] for row in cli.json("quantify").rows} == {"Ann", "Bo"}


def test_agreement_counts_only_scans_reviewed_by_both_graders(
    cli, quantify_scans, read_output_table
):
    quantify_scans("abcde")
    assert "name two graders" in cli("agreement").stderr
    for name, rows in {"a.dcm": (260, 262), "b.dcm": (255, 259)}.items():
        for grader, row in zip(("Ann", "Bo"), rows, strict=True):
            post_actions(grader, build_draw_action(row), ACCEPT, name=name)
    post_actions("Ann", build_draw_action(300), name="c.dcm")
    post_actions("Ann", ACCEPT, name="d.dcm")
    post_actions("Bo", REJECT, name="d.dcm")
    result = cli.json("agreement")
    [bias] = (
        row
        for row in result.rows
        if (row["region"], row["measure"], row["statistic"])
        == ("whole", "thickness_um", "mean_error")
    )
    assert (bias["value"], bias["n"]) == (pytest.approx(12, abs=0.01), 2)
    assert "1: ann accepted as it was, bo rejected" in result.stderr
    assert len(read_output_table("verdicts", "choroidkit-agreement")) == 3
    assert "did you mean 'bo'" in cli("agreement", "--grader", "Ann", "--grader", "Bob").stderr
