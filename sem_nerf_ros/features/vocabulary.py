"""Names of common indoor things.

Questions suggest them, and they compete with the user's class names: surface that one of them
describes much better than any class stays unlabelled.
"""

_DETERMINERS = ("a", "an", "the", "some", "something", "anything")
_NAMES_BY_TOPIC = {
    "structure": """wall, floor, ceiling, door, window, stairs, handrail, pillar, beam, baseboard,
        partition, elevator, ramp, fireplace, pipe, air vent, radiator""",
    "furniture": """chair, armchair, office chair, stool, bench, sofa, table, desk, coffee table,
        nightstand, bed, crib, cabinet, wardrobe, dresser, drawer, shelf, bookcase, countertop,
        locker, coat rack, tv stand""",
    "textiles": "rug, carpet, doormat, curtain, blinds, pillow, cushion, blanket, towel, clothes",
    "decoration": """picture, poster, mirror, clock, vase, potted plant, flowers, candle,
        sculpture, lamp, ceiling light, sign, whiteboard, notice board""",
    "fittings": """light switch, power outlet, door handle, thermostat, smoke detector,
        fire extinguisher, air conditioner, fan, cable, security camera""",
    "kitchen": """refrigerator, oven, stove, microwave, dishwasher, sink, faucet, range hood,
        coffee machine, kettle, toaster, pan, plate, bowl, cup, bottle, jar, cutting board, fruit,
        water dispenser, vending machine""",
    "bathroom": "toilet, bathtub, shower, washing machine, soap dispenser, toilet paper",
    "electronics": """television, monitor, computer, laptop, keyboard, computer mouse, printer,
        telephone, loudspeaker, projector, remote control, server rack""",
    "belongings": """book, paper, binder, pen, bag, backpack, suitcase, shoes, umbrella, toy, ball,
        guitar, piano, bicycle""",
    "containers": "box, basket, trash can, bucket, crate, barrel, tray",
    "work": """pallet, cart, ladder, forklift, workbench, toolbox, machine, conveyor belt,
        traffic cone, broom, vacuum cleaner, wheelchair, robot""",
    "living": "person, dog, cat",
}

COMMON_NAMES = tuple(
    name.strip() for names in _NAMES_BY_TOPIC.values() for name in names.split(",")
)


def build_prompt(description: str) -> str:
    """Return the sentence that is encoded for a search, a description or a class's leaf name."""
    words = description.casefold().replace("-", " ").replace("_", " ").split()
    if words and words[0] not in _DETERMINERS:
        words.insert(0, "a")
    return f"a photo of {' '.join(words)}."
