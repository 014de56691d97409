"""Checks what a person types against what the request carries, with none of the run's code loaded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from labwarden.errors import BadInput, Refused, suggest
from labwarden.ledger.kinds.parts import Mixed
from labwarden.trust.actions import Schema, field_schemas, unit_of
from labwarden.trust.bounds import Bound
from labwarden.values import units
from labwarden.values.canonical import Json
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode
from labwarden.values.typed import Misread, read_as


def schema_problem(value: Json, schema: Schema, root: Schema | None = None) -> str | None:
    """What is wrong with a plain value, if anything. A number with a unit may be given as text."""
    import jsonschema

    def check_type(validator: object, kinds: object, instance: object, shape: Schema) -> Any:
        if "unit" in shape and isinstance(instance, str):
            try:
                instance = units.magnitude(instance, shape["unit"])
            except ValueError as error:
                yield jsonschema.ValidationError(str(error))
                return
        yield from jsonschema.Draft202012Validator.VALIDATORS["type"](validator, kinds, instance, shape)

    extend: Any = jsonschema.validators.extend
    checker = extend(jsonschema.Draft202012Validator, {"type": check_type})
    import referencing

    whole = {**schema, "$defs": (root or schema).get("$defs", {})}
    # An empty registry keeps a schema's `$ref` from being fetched over the network.
    error = jsonschema.exceptions.best_match(checker(whole, registry=referencing.Registry()).iter_errors(value))
    if error is None:
        return None
    return ": ".join(filter(None, [".".join(map(str, error.absolute_path)), error.message[:200]]))


def read_edit(offer: Mixed, edit: Mapping[str, object]) -> dict[str, Any]:
    """`offer` is a request or one of its options. Returns the edit in the tool's own units."""
    tool, schema = offer["tool"], offer["schema"]
    if not isinstance(edit, Mapping):
        raise BadInput('An edit names arguments and their new values, as in {"temperature": "500 K"}.')
    changed = dict(edit)
    for name in edit:
        if "." in name or field_schemas(schema, name) is None:
            raise BadInput(f"{tool} has no argument {name!r}. {suggest(name, schema.get('properties', ()))}")
        shape = schema["properties"].get(name, {})
        try:
            changed[name] = value = read_as(edit[name], shape, schema)
            problem = schema_problem(plain(encode(value)), shape, schema)
        except Misread as error:
            problem = str(error)
        if problem:
            raise BadInput(f"The edit of {tool}'s {name} does not fit: {problem}. Nothing was decided.")
        if (unit := unit_of(schema, name)) and (isinstance(value, str) or units.is_quantity(value)):
            changed[name] = units.magnitude(value, unit)
    try:
        for bound in offer.get("bounds", ()):
            if bound["field"].partition(".")[0] in changed:
                Bound(**bound).check(tool, changed, edit)
    except Refused as refusal:
        raise BadInput(f"{refusal} The request is still open.") from None
    return changed
