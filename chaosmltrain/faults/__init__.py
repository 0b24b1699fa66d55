"""The steps that every fault shares."""
