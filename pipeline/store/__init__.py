"""The folder that caches features: its layout, shards, datasets and leases."""
