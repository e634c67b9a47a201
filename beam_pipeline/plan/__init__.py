"""Step 3, plan: from the rows alone, a split, a shard and a place for each record."""
