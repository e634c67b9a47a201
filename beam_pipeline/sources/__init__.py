"""The kinds of input. `choosing` decides how an input is read, and a `Source` then reads it."""
