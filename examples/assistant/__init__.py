"""A workspace assistant under attack. Run it with `python -m examples.assistant`."""
