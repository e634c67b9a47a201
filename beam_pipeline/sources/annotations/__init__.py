"""Images with boxes or masks. `discovery` chooses a reader, and `source` joins what it reads with the images."""
