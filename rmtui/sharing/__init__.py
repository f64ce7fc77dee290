"""Packs: one file that takes runs to another machine."""
