"""The plugin contract: hooks, step base classes, columns, the registry and the scaffold."""
