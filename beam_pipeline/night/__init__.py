"""`shardmill night`: build, train, gate, export and predict in one workspace. Start reading at steps.py."""
