"""Runs plain functions as Beam transforms. Nothing here knows about images or splits."""
