"""What logs, answers and model folders say went wrong. `verify` and `doctor` share it."""
