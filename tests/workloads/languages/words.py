"""Sorts and counts words until it is killed."""

import collections
import json

print("{}", flush=True)
while True:
    json.dumps(collections.Counter(sorted(f"word {number * 7919 % 5003}" for number in range(5000))))
