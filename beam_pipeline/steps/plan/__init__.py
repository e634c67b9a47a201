"""Phase 3, plan: a split, a shard and a place for each record."""
