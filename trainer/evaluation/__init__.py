"""Measures a finished run, and writes its report."""
