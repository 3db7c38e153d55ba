"""What a user wants served, and the one answer to how it is started on a stack."""
