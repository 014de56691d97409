"""Seeded damage to sample inputs. LABWARDEN_TEST_FUZZ_ROUNDS makes the search longer."""

import copy
import os
import random

ROUNDS = int(os.environ.get("LABWARDEN_TEST_FUZZ_ROUNDS", 150))
ODD = [
    None,
    True,
    -1,
    0,
    2**70,
    1e308,
    -0.5,
    "",
    "x",
    "\0",
    "\ud800",
    "../..",
    "NaN",
    "9" * 5000,
    [],
    {},
    [[]],
    [None],
    {"$": "x"},
    {"": {}},
]
SPLINTERS = [
    b"\xff",
    b"\0",
    b'"',
    b"'",
    b"[",
    b"{",
    b"}",
    b",",
    b";",
    b":",
    b"\n",
    b"\t",
    b"- ",
    b"&a ",
    b"*a",
    b"!!",
    b"1e999",
]


def _places(data):
    keys = range(len(data)) if isinstance(data, list) else data if isinstance(data, dict) else ()
    for key in keys:
        yield data, key
        yield from _places(data[key])


def reshaped(sample):
    """Copies of JSON data with a part or two removed, replaced, or taken from elsewhere in it."""
    chance = random.Random(0)
    for _ in range(ROUNDS):
        data = copy.deepcopy(sample)
        for _ in range(chance.randint(1, 2)):
            if places := list(_places(data)):
                (holder, key), (donor, donated) = chance.choice(places), chance.choice(places)
                if chance.random() < 0.2:
                    del holder[key]
                else:
                    holder[key] = copy.deepcopy(chance.choice([*ODD, *[donor[donated]] * 5]))
        yield data


def splintered(sample):
    """Copies of bytes with pieces cut out, repeated or put in."""
    chance = random.Random(0)
    for _ in range(ROUNDS):
        data = sample
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(data) + 1)
            end = start + chance.choice([0, 0, 1, 4, 30, len(data)])
            data = data[:start] + chance.choice([b"", data[start:end] * 2, *SPLINTERS]) + data[end:]
        yield data
