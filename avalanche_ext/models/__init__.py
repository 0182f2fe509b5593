"""Modules and their mathematics. They know no strategy."""
