"""The versions of the layers that all measures share. They are part of the keys in the store.

Raise one when an edit makes its layer give other values. tests/test_versions.py lists each layer's
modules, and fails on any edit to them until you have decided.
"""

DATA_VERSION = 1  # from files to an environment's arrays; part of every model's identity
TRAINING_VERSION = 1  # from a recipe to weights, defaults included; also part of that identity
FORWARD_VERSION = 1  # from a checkpoint to its logits and features, and which rows they are of
CASE_VERSION = 1  # from those to what a family is given, and how it is called
