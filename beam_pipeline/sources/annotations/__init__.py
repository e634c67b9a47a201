"""Images with boxes or masks. `finding` chooses a reader, and `source` joins what it reads with the images."""
