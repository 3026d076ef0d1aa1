"""Carries out a plan. `progress` decides, with no clock, thread or client; `loop` feeds it and does as it says."""
