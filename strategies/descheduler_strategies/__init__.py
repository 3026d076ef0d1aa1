"""The built-in strategies. They use only the public API, and are found through entry points like any other."""
