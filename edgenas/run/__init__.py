"""The steps from data to an exported model: the only package that joins the others."""
