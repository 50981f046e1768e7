"""Shards, slow storage, long lists and long runs."""
