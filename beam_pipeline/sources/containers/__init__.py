"""Files that hold labelled images as records: WebDataset shards and TFRecords."""
