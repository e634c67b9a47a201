"""Image files in folders."""
