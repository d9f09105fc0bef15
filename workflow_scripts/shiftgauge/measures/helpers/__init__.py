"""Code that several families share. It is part of the key of each family that imports it."""
