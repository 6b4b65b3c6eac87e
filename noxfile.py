"""`nox` installs and runs the tests; `nox --list` shows the other tasks."""

import os
from pathlib import Path

import nox

nox.options.sessions = ["tests"]
nox.options.default_venv_backend = "venv"
# One version everywhere, so that the tests' figures hold. Users may have any from 2.7.
TORCH = "torch==2.13.0"


def install(session, *packages):
    session.install(TORCH)
    session.install(*packages)


@nox.session
def tests(session):
    """Run ruff, mypy, import-linter and pytest."""
    install(session, "-e", ".[test]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")
    session.run("pytest", "-n", "auto", "--dist", "worksteal", *session.posargs)


@nox.session
def browser(session):
    """Test the review page and the report in Chromium, which must be on PATH or in CHROMIUM."""
    install(session, "-e", ".", "pytest", "playwright")
    session.run(
        "pytest", "-o", "addopts=--import-mode=importlib", "tests/browser", *session.posargs
    )


@nox.session
def packaging(session):
    """Install the wheel and the plugins into a clean environment, and use them from elsewhere."""
    root, scratch = Path.cwd(), Path(session.create_tmp()).absolute()
    session.run("python", "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", str(scratch), ".")
    install(session, str(next(scratch.glob("choroidkit-*.whl"))), "pytest")
    session.install(str(root / "plugins/example"))
    session.chdir(scratch)
    session.run("choroidkit", "demo")
    session.run(
        "pytest", "-c", os.devnull, "-p", "no:cacheprovider", str(root / "plugins/example/tests")
    )
    session.run("choroidkit", "plugins", "new", "shade")
    session.install("./choroidkit-shade")
    session.run("pytest", "-c", os.devnull, "-p", "no:cacheprovider", "choroidkit-shade")
    session.run("choroidkit", "quantify", "--shade", "--calibre", "--out", "choroidkit-demo")


@nox.session
def benchmark(session):
    """Time choroidkit beside a stand-in for the best open tool."""
    install(session, ".", "psutil")
    session.run("python", "benchmarks/speed.py", *session.posargs)


@nox.session
def gpu(session):
    """Check every network, a short training run and the speed on a GPU, against the CPU."""
    session.install(".")  # with the build of torch that a user would get
    session.run("python", "benchmarks/gpu.py", *session.posargs)


@nox.session
def validate(session):
    """Measure accuracy and steadiness. Give the data folder after `--` to include real scans."""
    install(session, ".")
    session.run("python", "benchmarks/accuracy.py", *session.posargs)
