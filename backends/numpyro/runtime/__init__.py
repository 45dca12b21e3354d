"""Functions whose source is copied into generated modules, so they import nothing else of hmmc."""
