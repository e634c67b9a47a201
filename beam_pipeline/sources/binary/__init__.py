"""Benchmark sets that come as files of equal-sized records."""
