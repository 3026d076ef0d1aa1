"""Strategies propose, the gate decides. A pure function of snapshot, policy and time."""
