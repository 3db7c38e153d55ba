"""A stack's record, lock formats, build context and verification reports."""
