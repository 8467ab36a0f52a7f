"""Tables as people save them: from a file to cells, and from cells to a model's columns."""
