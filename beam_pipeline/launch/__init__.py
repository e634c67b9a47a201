"""Starts a build: chooses the runner, checks its options, and waits for the result."""
