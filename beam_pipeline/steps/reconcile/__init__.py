"""Decides what a version holds. The tests have a table of every transition, in transitions.md, which they run.

The records and their labels follow from today's inputs, options and corrections alone. The last version decides only
what need not be read again, and which split a picture has. The modules run in this order:

1. `reuse` fills in unchanged files from the last index, before ingest. It is only a cache.
2. `corrections` matches each correction with an image, after ingest, when every digest is known.
3. `duplicates` keeps one of each picture's copies, once they have met in one partition.
4. `row_status` turns the facts and the results of 2 and 3 into a status and a label.
5. `history` gives each picture its earlier split, and names what has changed.
"""
