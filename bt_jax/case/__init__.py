"""The case file: one TOML file that describes a study."""

from bt_jax.case.study import Case, load_case

__all__ = ["Case", "load_case"]
