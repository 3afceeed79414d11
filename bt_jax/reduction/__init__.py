"""Stand-ins for the pore model that give many curves over ranges without a solve for each."""
