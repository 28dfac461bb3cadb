"""`model.file`: a model that Keras has saved, and the user's code that it names."""

import inspect
import sys
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from normscope.errors import UserError, some_of
from normscope.families.generic.factories import imported
from normscope.layers.serialized import (
    LAMBDA,
    CustomPart,
    brief_reason,
    custom_parts,
    saved_assets,
    saved_config,
)

_HDF5 = b"\x89HDF"
_IN_A_FACTORY = (
    "Make the model in a function, load the weights there, and name it in model.factory."
)


class ModelFile:
    """Checks the file at once, and loads a new model from it at each call. It only reads."""

    def __init__(self, file: str, modules: Sequence[str], folder: str, *, safe_mode: bool) -> None:
        self.label, self._path, self._safe_mode = f"model.file ({file})", Path(file), safe_mode
        parts = custom_parts(self._config())
        self.assets = saved_assets(self._path)
        if parts.pop(LAMBDA, None) and safe_mode:
            raise UserError(
                f"{self.label} holds a Python lambda, which could run any code. If you trust "
                "whoever made the file, set model.safe_mode=false."
            )
        modules = [name.removesuffix(".py") for name in modules]
        searched = [imported(name, folder, "model.custom_objects") for name in modules]
        self._objects = {key: _found(key, part, searched) for key, part in parts.items()}
        missing = {key: parts[key] for key, found in self._objects.items() if found is None}
        if missing:
            homes = {part.module for part in missing.values()} - {"None", "builtins", *modules}
            raise UserError(
                f"{self.label} needs {some_of(part.name for part in missing.values())}, from "
                f"outside Keras. Name the modules that define them in model.custom_objects, as in "
                f"model.custom_objects=[{','.join([*modules, *sorted(homes or ['MODULE'])])}]."
            )

    def __call__(self) -> keras.Layer:
        try:
            with self._path.open("rb") as file, warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")
                model = keras.saving.load_model(file, self._objects, safe_mode=self._safe_mode)
        except Exception as error:  # The user's classes may raise anything.
            raise UserError(f"Keras cannot load {self.label}. {brief_reason(error)}") from error
        return model

    def _config(self) -> Any:
        if self._path.is_dir():
            raise UserError(f"{self.label} is {self._about_the_folder()}")
        try:
            with self._path.open("rb") as file:
                is_hdf5 = file.read(len(_HDF5)) == _HDF5
            if not is_hdf5:
                return saved_config(self._path)
        except OSError as error:
            raise UserError(f"{self.label} cannot be read: {error.strerror}.") from None
        except (zipfile.BadZipFile, zlib.error, KeyError, ValueError) as error:
            raise UserError(
                f"{self.label} is damaged, or is no file that model.save('NAME.keras') wrote: "
                f"{error}"
            ) from None
        raise UserError(f"{self.label} {self._about_the_hdf5_file()}")

    def _about_the_folder(self) -> str:
        inside = sorted(self._path.glob("*.keras"))
        if inside:
            return f"a folder. Name the file in it: model.file={inside[0]}"
        if (self._path / "saved_model.pb").exists():
            return (
                "a SavedModel, which holds a graph but no Keras layers to train. Save the model "
                "with model.save('NAME.keras')."
            )
        if (self._path / "run.json").exists():
            return "a run. Start from its weights with init.checkpoint, or export it first."
        return "a folder, but should be the one file that model.save('NAME.keras') writes."

    def _about_the_hdf5_file(self) -> str:
        import h5py  # Keras depends on it.

        try:
            with h5py.File(self._path, "r") as file:
                if "model_config" not in file.attrs:
                    return f"holds only weights, and no model. {_IN_A_FACTORY}"
        except OSError as error:
            return f"is a damaged HDF5 file: {error}"
        return (
            "has the HDF5 format of Keras 2. Convert it, with "
            f"keras.models.load_model('{self._path.name}').save('NAME.keras')."
        )


def _found(key: str, part: CustomPart, modules: Sequence[Any]) -> Any:
    """A file may name anything, so it gets no function that a module only imports from Python."""
    for found in (getattr(module, part.name, None) for module in modules):
        package = str(getattr(found, "__module__", "")).partition(".")[0]
        is_function = inspect.isfunction(found) and package not in sys.stdlib_module_names
        if is_function or hasattr(found, "from_config"):
            return found
    if part.module == "builtins":  # Earlier versions wrote Keras' own functions so.
        homes = (keras.activations, keras.losses, keras.metrics, keras.initializers)
        return next((getattr(home, key) for home in homes if hasattr(home, key)), None)
    return keras.saving.get_registered_object(key)
