"""`--transform`: a user's function that gets each upright image and its fields, before the resize."""

import functools
import linecache
import os
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np

from shardmill.errors import ShardmillError, Skip, UsageError
from shardmill.images import pictures, user_code
from shardmill.images.decoding import Pixels
from shardmill.images.options import ImageOptions, NamedFunction, function_name
from shardmill.images.pictures import Picture
from shardmill.options import parsed

Function = Callable[[Pixels, dict[str, Any]], Pixels]
_PICKLING = threading.Lock()


class Transform:
    """A function with its name and the hash of its code. It takes that code along to workers that lack it."""

    def __init__(self, given: str | Function, folders: Sequence[str] = ()) -> None:
        """Takes a function or its name. A module is sought in the working folder, and then in the `folders`."""
        named = NamedFunction.of(given) if callable(given) else given
        self.name: str = parsed("transform", named, function_name)
        function = named.function if isinstance(named, NamedFunction) else _imported(self.name, folders)
        self._function: Function | bytes = function
        code = user_code.Code(function)
        for one in code.functions:
            user_code.refuse_own_imports(one)
        self.code_hash, self._modules, self._files = code.hash, code.modules, code.files

    @functools.cached_property
    def _pickled(self) -> bytes:
        if isinstance(self._function, bytes):
            return self._function
        with _PICKLING:
            added = [one for one in self._modules if one.__name__ not in cloudpickle.list_registry_pickle_by_value()]
            try:
                for module in added:
                    cloudpickle.register_pickle_by_value(module)
                return cloudpickle.dumps(self._function)
            except Exception as error:  # Each kind of object fails in a way of its own.
                raise UsageError(
                    f"The transform {self.name} cannot be sent to the workers ({error}). Open files, locks and models "
                    "inside the function, and not beside it."
                ) from None
            finally:
                for module in added:
                    cloudpickle.unregister_pickle_by_value(module)

    def check_can_travel(self) -> None:
        """Raises if the function refers to something that cannot be pickled."""
        _ = self._pickled

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transform) and other.code_hash == self.code_hash

    def __hash__(self) -> int:
        return hash(self.code_hash)

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "code_hash": self.code_hash, "_files": self._files, "_function": self._pickled}

    def prepare(
        self, image: bytes | Pixels, options: ImageOptions, name: str, fields: Mapping[str, Any], keeps_size: bool
    ) -> Picture:
        """Does what `pictures.prepare` does, with the function in between. Raises Rejected or Skip."""
        original = pictures.prepare(image, ImageOptions(encoding="raw", bit_depth=options.bit_depth))
        result = self._applied(original.whole.copy(), name, fields)
        if keeps_size and result.shape[:2] != original.whole.shape[:2]:
            raise ShardmillError(
                f"The transform {self.name} turned {name} from {original.width}x{original.height} into "
                f"{result.shape[1]}x{result.shape[0]} pixels. Boxes and masks would no longer fit, so keep the size."
            )
        return pictures.with_other_pixels(original, result, options, image)

    def _applied(self, pixels: Pixels, name: str, fields: Mapping[str, Any]) -> Pixels:
        try:
            function = _unpickled(self._function) if isinstance(self._function, bytes) else self._function
            result = function(pixels, dict(fields))
        except Skip as reason:
            raise Skip(f"the transform skipped it: {str(reason)[:500] or 'it gave no reason'}") from None
        except (Exception, SystemExit) as error:
            has = f" The image has the fields: {', '.join(fields) or 'none'}." if isinstance(error, KeyError) else ""
            raise ShardmillError(
                f"The transform {self.name} failed on {name}{_described(error, self._files)}{has}"
            ) from None
        result = result[..., None] if isinstance(result, np.ndarray) and result.ndim == 2 else result
        is_array = isinstance(result, np.ndarray)
        if not (is_array and result.dtype == np.uint8 and result.shape[2:] in ((1,), (3,)) and result.size):
            found = f"an array of {result.dtype} with the shape {result.shape}" if is_array else type(result).__name__
            raise ShardmillError(
                f"The transform {self.name} returned {found} for {name}. It must return a uint8 array of height x "
                "width x 1 or 3 channels that is not empty, or raise shardmill.Skip."
            )
        return np.ascontiguousarray(result)


_unpickled = functools.lru_cache(maxsize=2)(cloudpickle.loads)


def _imported(name: str, folders: Sequence[str]) -> Function:
    try:
        function = user_code.imported(name, [os.getcwd(), *folders])
    except Exception as error:
        if "<" in name or name.startswith("__main__:"):
            raise UsageError(
                f"The transform {name} was given from Python, and cannot be imported. Pass it as transform= again, or "
                "move it into a file and give --transform=FILE.py:FUNCTION."
            ) from None
        raise UsageError(
            f"The transform {name} cannot be imported{_described(error, {})} Run the command in its folder, "
            "or give its path, as in --transform=code/prepare.py:crop."
        ) from None
    if not callable(function):
        raise UsageError(f"The transform {name} is a {type(function).__name__}. Name a function.")
    return function


def _described(error: BaseException, files: Mapping[tuple[str, int], str]) -> str:
    """Returns the end of a sentence, with the error and the last of the user's own lines that led to it."""
    place = ""
    for frame, number in traceback.walk_tb(error.__traceback__):
        file = files.get(user_code.place_of(frame.f_code), frame.f_code.co_filename)
        if user_code.is_a_users_file(file) and os.path.dirname(file) != os.path.dirname(__file__):
            line = linecache.getline(file, number).strip()
            place = f", in line {number} of {file}" + (f" ({line})" if line else "")
    return f"{place}: {type(error).__name__}: {str(error)[:500].rstrip('.')}."


def for_model(options: ImageOptions, given: "str | Function | Transform | None", model: str) -> Transform | None:
    """Returns the transform that a model was trained with, out of what the user gave. It never imports another."""
    if not options.transform:
        if given:
            raise UsageError(f"{model} was trained without a transform, so it would misread the result. Leave it out.")
        return None
    if not given:
        raise UsageError(
            f"{model} was trained on images that went through the transform {options.transform}. Give it as "
            f"--transform={options.transform}, or from Python as transform=FUNCTION."
        )
    transform = given if isinstance(given, Transform) else Transform(given)
    if transform.code_hash != options.transform_hash:
        raise UsageError(
            f"The code of {transform.name} is not that of {options.transform} when the dataset of {model} was built. "
            "Give the code of that time, or build and train again."
        )
    return transform
