"""The base classes of `Mapper`: its public methods by topic, which delegate to `MapParts`."""
