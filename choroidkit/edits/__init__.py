"""Graders' actions, their application to an estimate, and adjudication between graders."""
