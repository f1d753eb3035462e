"""Checks each kind of job on the default device, and times two of them. See docs/scale.md."""
