"""The two variants of `choroidkit demo`: one simulated volume, and a simulated trial."""
