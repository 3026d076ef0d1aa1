"""Turns the bytes of Kubernetes objects, from the API server or a file, into the slim model."""
