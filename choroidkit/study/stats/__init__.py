"""Statistical estimators and tests, with intervals clustered by subject."""
