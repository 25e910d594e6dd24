"""Checks decoded YAML or JSON against a schema, and words what is wrong for the person who wrote it."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from stallhorn.rules.document import Document, Location, RulesError, suggestion

Model = TypeVar("Model", bound=BaseModel)

_EXPECTED = {
    "model_type": "must be a block of keys and values",
    "dict_type": "must be a block of names, each with its settings",
    "model_attributes_type": "must be a block of keys and values",
    "string_type": "must be a single piece of text",
    "bool_parsing": "must be true or false",
    "int_parsing": "must be a whole number",
}


def validate(model: type[Model], data: Any, document: Document) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise RulesError(document.mistake(*found) for found in complaints(model, data, error)) from None


def complaints(model: type[BaseModel], data: Any, error: ValidationError) -> Iterator[tuple[Location, str]]:
    details = error.errors(include_url=False)
    misspelt = {detail["loc"][:-1] for detail in details if detail["type"] == "extra_forbidden"}
    for detail in details:
        if detail["type"] == "missing" and detail["loc"][:-1] in misspelt:
            continue
        location = _as_written(detail["loc"], data)
        name = dotted(location[:-1] if detail["type"] == "extra_forbidden" else location)
        cause = _cause(model, detail)
        yield location, f"{name}: {cause}" if name else cause


def dotted(location: Location) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")


def _as_written(location: Location, data: Any) -> Location:
    """Drops the steps that pydantic adds: a union's tag, and the index of a lone value that stands for a list."""
    written = []
    for step in location:
        if (isinstance(data, dict) and step in data) or (isinstance(data, list) and isinstance(step, int)):
            written.append(step)
            data = data[step]  # type: ignore[index]
    return tuple(written)


def _cause(model: type[BaseModel], detail: Mapping[str, Any]) -> str:
    kind, context = detail["type"], detail.get("ctx", {})
    if kind == "extra_forbidden":
        key = str(detail["loc"][-1])
        return f"unknown key {key!r}. {suggestion(key, _keys_at(model, detail['loc'][:-1]))}"
    if kind == "missing":
        return f"`{detail['loc'][-1]}` is required: add it"
    if kind in ("union_tag_invalid", "union_tag_not_found"):
        problem = f"unknown type {context['tag']!r}" if "tag" in context else "`type` is required"
        return f"{problem}: use one of {context.get('expected_tags', 'the receiver types, such as slack')}"
    if kind == "value_error":
        return str(context["error"])
    return _EXPECTED.get(kind) or str(detail["msg"]).replace("Input should", "must")


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    models = [model]
    is_name = False
    for step in location:
        fields = {field.alias or name: field for name, field in models[0].model_fields.items()}
        if len(models) > 1 and not is_name:
            models = [each for each in models if step in get_args(each.model_fields["type"].annotation)] or models
        elif step in fields and not is_name:
            annotation = fields[str(step)].annotation
            models = _models_in(annotation) or models
            is_name = getattr(annotation, "__origin__", None) is dict
            continue
        is_name = False
    return [field.alias or name for name, field in models[0].model_fields.items()]
