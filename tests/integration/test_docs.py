"""The docs' code runs, and what they name exists."""

import inspect
import re
import runpy
import shlex
from operator import attrgetter
from pathlib import Path

import pytest
from typer.main import get_command

import builders
import choroidkit
import choroidkit.cli
from choroidkit import testing
from choroidkit.cli.main import build_app
from choroidkit.settings.pipeline_file import load_pipeline

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_generated_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs/write_pages.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text()


def test_the_python_examples_run(line_phantom, capsys):
    builders.write_dicom("scans/a.dcm", line_phantom.pixels)
    for block in extract_code_blocks("python.md", "python"):
        exec(block, {})
    assert "Device: " in capsys.readouterr().out


def test_every_public_name_is_in_the_manual():
    code = " ".join(re.findall(r"`([^`\n]+)`", "".join(page.read_text("utf-8") for page in PAGES)))
    assert not {*choroidkit.__all__} - {*re.findall(r"\w+", code)}


def list_public_functions():
    testing_names = re.findall(r"^def ([a-z]\w+)", inspect.getsource(testing), re.M)
    public_objects = [
        *(getattr(choroidkit, name) for name in choroidkit.__all__),
        *(getattr(choroidkit.cli, name) for name in choroidkit.cli.__all__),
        *(getattr(testing, name) for name in testing_names),
    ]
    functions = filter(inspect.isfunction, map(inspect.unwrap, public_objects))
    return [function for function in functions if function.__module__.startswith("choroidkit")]


@pytest.mark.parametrize("function", list_public_functions(), ids=attrgetter("__name__"))
def test_public_function_documents_arguments_and_return_value(function):
    signature, docstring = inspect.signature(function), function.__doc__ or ""
    assert {*signature.parameters} <= {*re.findall(r"^ +\**(\w+):", docstring, re.M)}
    if signature.return_annotation not in (None, "None"):
        assert re.search(r"^ *(Returns|Yields):\n +\S", docstring, re.M)


def test_first_study_commands_run_and_write_the_named_files(cli, monkeypatch):
    monkeypatch.setattr("choroidkit_training.simulation.trial.SUBJECTS_PER_ARM", 2)
    for line in "".join(extract_code_blocks("first-study.md", "sh")).splitlines():
        if line != "choroidkit review":
            assert cli(*shlex.split(line)[1:]).exit_code == 0, line
    text = (ROOT / "docs/first-study.md").read_text(encoding="utf-8")
    paths = re.findall(r"`((?:trial|changes|choroidkit-out)/[^`]+)`", text)
    assert len(paths) > 6 and all(Path(path).exists() for path in paths)


def test_the_pipeline_example_is_valid():
    Path("plan.toml").write_text(extract_code_blocks("pipelines.md", "toml")[0])
    assert [job.recipe.method for job in load_pipeline(Path("plan.toml")).jobs] == [
        "resunet",
        "graph",
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_flags_exist(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), f"{target}#{anchor}"
    commands = get_command(build_app()).commands.values()
    known_flags = {
        flag
        for command in commands
        for option in command.params
        for flag in (*option.opts, *option.secondary_opts)
    }
    other_programs_flags = {
        "--help",
        "--ratio",
        "--only",
        "--cohort",
        "--list",
        "--index-url",
        "--shm-size",
    }
    assert set(re.findall(r"(?<![\w|-])--[a-z][a-z-]+", text)) <= known_flags | other_programs_flags
