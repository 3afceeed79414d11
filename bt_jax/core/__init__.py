"""What every layer shares: the model call, its solution, its feed and its errors."""
