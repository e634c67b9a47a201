"""Phase 5, publish: final names, the version's own files, and last the manifest."""
