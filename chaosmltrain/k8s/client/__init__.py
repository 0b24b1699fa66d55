"""Reach one cluster, and read what it answers."""
