"""Decides what a version holds. The tests have a table of every transition, in transitions.md, which they run.

The records and their labels follow from today's inputs, options and corrections alone. The last version decides only
what need not be read again, and which split an image has. The modules run in this order:

1. `reuse` fills in unchanged files from the last index, before ingest. It is only a cache.
2. `limit` chooses the images for --limit, before any is decoded.
3. `corrections` matches each correction with an image, after ingest, when every digest is known.
4. `duplicates` keeps one of each image's copies, once they have met in one partition.
5. `row_status` turns the facts and the results of 2 to 4 into a status and a label.
6. `history` gives each image its earlier split, and names what has changed.
7. `held_out` drops from train the copies and the groups of held-out images.
"""
