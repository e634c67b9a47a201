"""Phase 4, write: each shard and its part of the index, under temporary names."""
