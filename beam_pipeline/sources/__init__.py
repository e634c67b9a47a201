"""The inputs. `detect` proposes a recipe, `recipe` holds it, `read` executes it, and `planning` joins the three."""
