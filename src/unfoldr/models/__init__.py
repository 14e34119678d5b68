"""Recipes, the families of models, and stored files: all that inference needs."""
