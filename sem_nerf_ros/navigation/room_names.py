"""Suggests a room's name from the class names of the objects in it."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

from sem_nerf_ros.navigation.phrases import split_words

DEFAULT_ROOM_NAME = "room"
HALLWAY_NAME = "hallway"
OPEN_PLAN_NAMES = ("kitchen", "living room")
MIN_HALLWAY_DOORWAY_COUNT = 2
MAX_HALLWAY_WIDTH_M = 2.0
MIN_SCORE = 2.0
MAX_COUNTED_OBJECTS = 4  # of one kind
REPEAT_WEIGHT = 0.25  # of each object after the first of its kind
# For each name: the words of class names that speak for it, with their weights.
EVIDENCE: dict[str, dict[str, float]] = {
    "kitchen": {
        **dict.fromkeys(("refrigerator", "fridge", "cooktop", "stove", "oven", "dishwasher"), 3),
        **dict.fromkeys(("microwave", "kettle", "toaster"), 2),
        **dict.fromkeys(("sink", "countertop"), 0.5),
    },
    "bathroom": {**dict.fromkeys(("toilet", "shower", "bathtub"), 4), "towel": 1, "sink": 1.5},
    "bedroom": {"bed": 5, "crib": 4, "nightstand": 2, "wardrobe": 1.5, "pillow": 0.5},
    "living room": {"sofa": 3, "couch": 3, "armchair": 1.5, "tv": 1.5, "television": 1.5},
    "dining room": {"table": 1, "chair": 0.7},
    "office": {"desk": 2.5, **dict.fromkeys(("monitor", "whiteboard", "printer", "computer"), 2)},
    "laundry room": {"washer": 4, "washing": 4, "dryer": 3},
    "storage room": {"pallet": 2, **dict.fromkeys(("shelf", "rack", "crate", "box"), 1)},
    "stairwell": {"stair": 2, "staircase": 2, "handrail": 0.5},
}


@lru_cache(maxsize=1024)
def suggest_room_name(class_names: tuple[str, ...], doorway_count: int, width_m: float) -> str:
    """`class_names` has one entry for each object, and `width_m` is the room's largest width."""
    word_counts = Counter(
        word for name in class_names for word in set(split_words(name.rpartition("/")[2]))
    )
    scores = {
        name: sum(
            weight * (1 + REPEAT_WEIGHT * (min(word_counts[word], MAX_COUNTED_OBJECTS) - 1))
            for word, weight in weights.items()
            if word_counts[word]
        )
        for name, weights in EVIDENCE.items()
    }
    best_name = max(scores, key=scores.__getitem__)
    if best_name in OPEN_PLAN_NAMES and all(scores[name] >= MIN_SCORE for name in OPEN_PLAN_NAMES):
        return "/".join(OPEN_PLAN_NAMES)  # a goal matches either part
    if scores[best_name] >= MIN_SCORE:
        return best_name
    is_hallway = doorway_count >= MIN_HALLWAY_DOORWAY_COUNT and width_m <= MAX_HALLWAY_WIDTH_M
    return HALLWAY_NAME if is_hallway else DEFAULT_ROOM_NAME
