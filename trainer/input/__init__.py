"""Turns shards into batches, with tf.data."""
