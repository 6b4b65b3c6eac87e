"""The entry point of the `choroidkit` command."""

import gc

from choroidkit.cli.main import main


def launch_cli() -> None:
    # torch allocates many long-lived objects, so garbage collection slows its import and the
    # interpreter's exit.
    gc.set_threshold(100_000)
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    launch_cli()
