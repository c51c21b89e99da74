"""Where indexes and their stored masks come from: the indexer or a snapshot, behind one cache."""
