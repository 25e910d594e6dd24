"""`${NAME}` and `${file:PATH}`, filled in after parsing so that no value can change the file's structure."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SecretStr

from stallhorn.rules.document import Location

_REFERENCE = re.compile(r"\$(\$)(?=\{)|\$\{(?:file:([^}]+)|(\w+))\}")


class Variables:
    """Without `required`, a variable that is not set stays as it was written."""

    def __init__(self, folder: Path, *, required: bool) -> None:
        self._folder = folder
        self._required = required
        self._references_by_value: dict[str, str] = {}
        self.files: dict[Path, bytes] = {}
        self.missing: list[tuple[Location, str]] = []

    def fill(self, data: Any, location: Location = ()) -> Any:
        if isinstance(data, dict):
            return {key: self.fill(value, (*location, key)) for key, value in data.items()}
        if isinstance(data, list):
            return [self.fill(value, (*location, index)) for index, value in enumerate(data)]
        if isinstance(data, str) and "${" in data:
            return _REFERENCE.sub(lambda found: self._value(found, location), data)
        return data

    def _value(self, found: re.Match[str], location: Location) -> str:
        escaped, file, name = found.groups()
        if escaped:
            return "$"
        if file:
            path = self._folder / file.strip()
            try:
                self.files[path] = path.read_bytes()
                value, cause = self.files[path].decode("utf-8-sig").strip(), f"the file {path} is empty"
            except (OSError, ValueError) as error:
                value, cause = "", f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}"
        else:
            value, cause = os.environ.get(name, "").strip(), f"the environment variable {name} is not set"
        if value:
            self._references_by_value[value] = found[0]
        elif self._required:
            self.missing.append((location, cause))
        return value or found[0]

    def conceal(self, text: str) -> str:
        """Any variable may be a secret, so a complaint that quotes a value shows the reference."""
        for value, reference in self._references_by_value.items():
            text = text.replace(repr(value), reference) if len(value) < 8 else text.replace(value, reference)
        return text


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, list | tuple) else [value]


def holds_no_secret(written: dict[str, Any], section: BaseModel) -> bool:
    """Whether every secret of a section was written as a reference."""
    return all(
        isinstance(leaf, str) and _REFERENCE.fullmatch(leaf)
        for key, value in section.model_dump(by_alias=True, exclude_unset=True).items()
        if any(isinstance(leaf, SecretStr) for leaf in _leaves(value))
        for leaf in _leaves(written.get(key))
    )
