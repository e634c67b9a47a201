"""The files of an input, whether they lie on a disk, in a bucket or inside archives."""
