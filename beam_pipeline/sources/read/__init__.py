"""From the parts of a recipe to listed rows. Nothing here guesses a layout."""
