"""The `hmmc` command."""
