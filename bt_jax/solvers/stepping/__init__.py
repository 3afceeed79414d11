"""Implicit time steps: any rate, bounded fields, and their derivatives."""
