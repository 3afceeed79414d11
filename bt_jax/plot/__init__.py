"""Figures. Each function returns a Matplotlib figure, and `save` writes one."""
