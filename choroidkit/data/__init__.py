"""The data types that pass between steps."""
