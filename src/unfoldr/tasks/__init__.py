"""For each family of models: its recipe, its data, its loss and how to build it."""
