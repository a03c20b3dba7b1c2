"""`Mapper` and its parts."""
