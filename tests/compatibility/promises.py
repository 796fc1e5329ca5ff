"""Whether what was written against one snapshot of a surface works with a later one."""

from dataclasses import dataclass, field


@dataclass
class Terms:
    """Each term is a place and something that is true of it."""

    offers: set = field(default_factory=set)
    """What a program may rely on. None may go."""
    demands: set = field(default_factory=set)
    """What a program must supply or cope with. A place that was there may gain none."""


def breaks(before, after):
    old, new = _terms(before), _terms(after)
    known = {place for place, _ in old.offers}
    lost = [f"{place} no longer {fact}" for place, fact in old.offers - new.offers]
    gained = [f"{place} now {fact}" for place, fact in new.demands - old.demands if place in known]
    return sorted(lost + gained)


def _terms(snapshot):
    terms = Terms()
    if "openapi" in snapshot:
        _routes(snapshot, terms)
    elif "properties" in snapshot:
        _Schemas(snapshot, terms).taken("file", snapshot)
    else:
        _callables(snapshot, terms)
    return terms


def _callables(snapshot, terms):
    for place, parameters in snapshot.items():
        terms.offers.add((place, "exists"))
        for name, traits in parameters.items():
            terms.offers.add((place, f"has {name}"))
            for trait, value in traits.items():
                if trait == "required":
                    terms.demands.add((place, f"requires {name}"))
                else:
                    values = value if trait == "choices" else [value]
                    terms.offers |= {(f"{place} {name}", f"has {trait}={v!r}") for v in values}


def _routes(document, terms):
    schemas = _Schemas(document, terms)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            terms.offers.add((route, f"is {operation['operationId']}"))
            for parameter in operation.get("parameters", ()):
                name = f"{parameter['in']} {parameter['name']}"
                schemas.taken(f"{route} {name}", parameter["schema"])
                if parameter.get("required"):
                    terms.demands.add((route, f"requires {name}"))
            body = operation.get("requestBody", {})
            if body.get("required"):
                terms.demands.add((route, "requires a body"))
            for media, content in body.get("content", {}).items():
                schemas.taken(f"{route} {media}", content.get("schema", {}))
            for status, reply in operation["responses"].items():
                terms.offers.add((route, f"answers {status}"))
                for media, content in reply.get("content", {}).items():
                    schemas.given(f"{route} {status} {media}", content.get("schema", {}))


class _Schemas:
    def __init__(self, document, terms):
        self._document, self._offers, self._demands = document, terms.offers, terms.demands

    def taken(self, place, schema):
        for at, part in self._parts(place, schema):
            for choice in part.get("enum", [part.get("type", "anything")]):
                self._offers.add((at, f"takes {choice}"))
            if "default" in part:
                self._offers.add((at, f"defaults to {_simple(part['default'])}"))
            self._demands |= {(at, f"requires {name}") for name in part.get("required", ())}

    def given(self, place, schema):
        """A new value of an enumeration is no break: clients are told to expect one."""
        for at, part in self._parts(place, schema):
            self._offers.add((at, "is given"))
            self._demands.add((at, f"can be {part.get('type', 'anything')}"))
            self._offers |= {(at, f"can be {choice}") for choice in part.get("enum", ())}
            self._offers |= {(at, f"always has {name}") for name in part.get("required", ())}

    def _parts(self, place, schema, within=()):
        """Every alternative at every depth, by its path, so that classes may be renamed."""
        if not isinstance(schema, dict):
            return
        if reference := schema.get("$ref"):
            target = self._document
            for step in reference.split("/")[1:]:
                target = target[step]
            if reference not in within:
                rest = {key: value for key, value in schema.items() if key != "$ref"}
                yield from self._parts(place, target | rest, (*within, reference))
        elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
            default = {"default": schema["default"]} if "default" in schema else {}
            for alternative in alternatives:
                yield from self._parts(place, alternative | default, within)
        else:
            yield place, schema
            for name, member in schema.get("properties", {}).items():
                yield from self._parts(f"{place}.{name}", member, within)
            for key in ("items", "additionalProperties"):
                yield from self._parts(f"{place}[]", schema.get(key), within)


def _simple(default):
    """A section's default is its keys' defaults, which are held one by one."""
    return "a section" if isinstance(default, dict) else repr(default)
