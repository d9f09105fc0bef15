"""Telling the folders of a dataset's own splits, such as `train/`, from those of classes."""

import re

_ENDING = r"(ing|s|sets?|data|images|imgs)?"
SPLIT = re.compile(
    r"(train|test|val|validation|validate|crossval|trainval|dev|eval|evaluation|holdout|heldout)"
    rf"{_ENDING}|valid(sets?|data)"
)
# These also name classes (`valid` and `invalid`), so they count only among their like.
PERHAPS = re.compile(
    r"valid|full|all|extra|cv|held|hold|splits?|k?folds?|sets?|subset|part|partition|batch|shard"
    r"|images|imgs|data|query|gallery|calib|calibration|tr|te|trn|tst"
)


def _words(name: str) -> list[str]:
    """`SegTrain_2` has the words seg and train."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_split(name: str) -> bool:
    return any(SPLIT.fullmatch(word) for word in _words(name))


def may_be_split(name: str) -> bool:
    return is_split(name) or any(PERHAPS.fullmatch(word) for word in _words(name))


def are_splits(inside: dict[str, set[str]]) -> bool:
    """`inside` has, for each folder, the names of its own folders with images."""
    nested = [names for names in inside.values() if names]
    if nested and all(map(is_split, set().union(*nested))):  # <class>/<split>, or a wrapper
        return len(inside) == 1 and may_be_split(*inside)
    shared = len(nested) > 1 and len(set().union(*nested)) < sum(map(len, nested))
    certain, possible = sum(map(is_split, inside)), sum(map(may_be_split, inside))
    if possible < len(inside):
        return shared and certain > 0 and 2 * possible >= len(inside)
    if not nested:  # splits without classes, unless these are classes like `test tube`
        return len(inside) > 1 and "train" in map(str.lower, inside)
    return shared or certain > 0 or len(inside) == 1
