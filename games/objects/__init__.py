"""The objects game: a synthetic game whose candidates are combinations of attribute values."""
