"""The machine and XLA: cores, memory, threads and compiled programs."""
