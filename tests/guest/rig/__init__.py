"""The arm64 guest. Tests start with `GuestCase` in case.py."""
