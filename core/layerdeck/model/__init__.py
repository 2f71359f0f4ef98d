"""GGUF headers, shards and tensor roles."""
