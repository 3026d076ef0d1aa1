"""Carries out a plan: checks each eviction again on the live cluster, sends it, and sees where the pod lands."""
