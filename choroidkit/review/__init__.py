"""The local page on which graders check and correct results."""
