"""The running process: cycles, their schedule, logs, metrics and health."""
