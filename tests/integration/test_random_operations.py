"""After any sequence of operations, the tables equal those of a fresh run with the same edits."""

import itertools
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import builders
import choroidkit
from choroidkit.testing import phantom

NAMES = st.sampled_from(["a.png", "b.png", "c.png", "d.png"])
EDITS = {
    "accept": {"kind": "accept"},
    "reject": {"kind": "reject", "reason": "blink"},
    "draw": {"kind": "draw", "frame": 0, "boundary": "csi", "points": [(10, 100), (60, 104)]},
}
FLAGS = st.sampled_from([{}, {"cvi": True}, {"cvi": False}, {"eye": "left"}, {"eye": "right"}])
KINDS = st.sampled_from(sorted(EDITS))
# `notes` mentions edits to a file's earlier content, which a fresh run does not have.
HISTORY_DEPENDENT_COLUMNS = ("notes",)


class Killed(BaseException):
    pass


class StudyStateMachine(RuleBasedStateMachine):
    """`contents` maps each file name to a content id, and `edits` each id to graders' actions."""

    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.scans, self.out = self.directory / "scans", self.directory / "out"
        self.contents, self.edits, self.content_ids = {}, {}, itertools.count()
        self.settings = {"method": "graph", "axial_um": 10, "lateral_um": 40}
        self.measured = {}

    @initialize(kind=KINDS)
    def start(self, kind):
        self.write("a.png")
        self.write("b.png")
        choroidkit.quantify(self.scans, out=self.out, **self.settings)
        self.measured = dict(self.contents)
        self.edit("a.png", kind)

    @rule(name=NAMES)
    def write(self, name):
        content_id = self.contents[name] = next(self.content_ids)
        line = phantom(
            200 + 9 * content_id, shape=(150, 80), axial_um=10, lateral_um=40, seed=content_id
        )
        builders.write_image(self.scans / name, line.pixels[0])

    @rule(first=NAMES, second=NAMES)
    def rename_or_swap(self, first, second):
        for old, new in ((first, "temporary"), (second, first), ("temporary", second)):
            if old in self.contents:
                (self.scans / old).rename(self.scans / new)
                self.contents[new] = self.contents.pop(old)

    @precondition(lambda self: len(self.contents) > 1)
    @rule(name=NAMES)
    def delete(self, name):
        if self.contents.pop(name, None) is not None:
            (self.scans / name).unlink()

    @rule(name=NAMES, kind=KINDS)
    def edit(self, name, kind):
        if name in self.contents and self.measured.get(name) == self.contents[name]:
            builders.save_action(name, EDITS[kind], self.out)
            self.edits.setdefault(self.contents[name], []).append(kind)

    @rule(writes=st.integers(1, 12), flag=FLAGS)
    def run_until_killed(self, writes, flag):
        remaining_writes = iter(range(writes))

        def fsync_or_kill(_):
            if next(remaining_writes, None) is None:
                raise Killed

        self.settings |= flag  # a run's first write stores its settings
        self.measured = {}
        with suppress(Killed), mock.patch.object(os, "fsync", fsync_or_kill):
            choroidkit.quantify(out=self.out, **flag)

    @rule(name=NAMES)
    def quantify_one_scan(self, name):
        """Without flags, so that it must keep all of its settings."""
        if name in self.contents:
            choroidkit.quantify(self.scans / name, out=self.out)
            self.measured = {}

    @rule(with_input=st.booleans())
    def rerun(self, with_input):
        if with_input:
            choroidkit.quantify(self.scans, out=self.out)
        else:
            choroidkit.quantify(out=self.out)
        self.measured = dict(self.contents)
        fresh = self.directory / "fresh"
        choroidkit.quantify(self.scans, out=fresh, **self.settings)
        for name, content_id in self.contents.items():
            for kind in self.edits.get(content_id, ()):
                builders.save_action(name, EDITS[kind], fresh)
        choroidkit.quantify(out=fresh)
        assert read_rows(self.out) == read_rows(fresh)
        assert not choroidkit.open_results(self.out).out_of_date
        shutil.rmtree(fresh)

    def teardown(self):
        if self.contents:
            self.rerun(with_input=False)
        shutil.rmtree(self.directory)


def read_rows(directory):
    rows = builders.read_table(directory / "measurements.csv")
    return [
        {name: value for name, value in row.items() if name not in HISTORY_DEPENDENT_COLUMNS}
        for row in rows
    ]


TestStudy = StudyStateMachine.TestCase
TestStudy.settings = settings(
    max_examples=int(os.environ.get("HISTORIES", 16)),
    stateful_step_count=14,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],  # a history is short enough to read without shrinking
)
