"""From a bounded sample of an input to the parts of a recipe. It runs only for an input that has none."""
