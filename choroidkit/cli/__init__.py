"""The command line, with one thin module for each command. Plugins may import `__all__`."""

from choroidkit.cli.flags import ChoroidLabelFlag, DeviceFlag, FormatFlag, with_flags
from choroidkit.cli.output import print_rows, progress, say

__all__ = [
    "ChoroidLabelFlag",
    "DeviceFlag",
    "FormatFlag",
    "print_rows",
    "progress",
    "say",
    "with_flags",
]
