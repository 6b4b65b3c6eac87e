"""The results directory. Only this package knows its layout and validates its stored results."""
