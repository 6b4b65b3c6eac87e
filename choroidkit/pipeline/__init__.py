"""Run tasks and update a results directory: runner, executors, worker and provenance."""
