"""Reading a table and binding it to a model."""
