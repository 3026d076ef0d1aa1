"""Readers of planning: they answer questions about a cluster or a plan, and change nothing."""
