"""The recipe, which says how a dataset is made. docs/recipes.md describes it."""
