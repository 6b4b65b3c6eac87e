"""Change between the visits of each eye."""
