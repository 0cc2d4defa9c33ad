"""A file for each family of models. Every `Family` in this folder is found by its `model_type`."""

import importlib
import pkgutil

from bert.families.family import Family

FAMILIES = {
    family.model_type: family
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for family in vars(importlib.import_module(module.name)).values()
    if isinstance(family, Family)
}
