"""Agreement with labels, between methods and between graders."""
