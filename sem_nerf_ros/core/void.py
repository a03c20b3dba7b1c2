"""Class names that segmenters use for pixels without a class."""

VOID_NAMES = frozenset({"void", "unlabeled", "unlabelled", "ignore", "ignored", "ignore index"})
# With another id than 0, these can be classes that the segmenter was trained on.
ZERO_VOID_NAMES = VOID_NAMES | {"", "background", "bg", "unknown", "undefined", "none", "n/a"}


def is_void_name(class_id: int, name: str) -> bool:
    """Return whether a segmenter's entry `class_id: name` means unlabelled."""
    normalized_name = " ".join(name.replace("_", " ").casefold().split())
    return normalized_name in (ZERO_VOID_NAMES if class_id == 0 else VOID_NAMES)
