"""MLflow's REST API, and the parts of its replies that fairgpu reads."""

from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct, field

from fairgpu.connectors.errors import MissingError, SourceError
from fairgpu.connectors.web import Web
from fairgpu.settings.mlflow import MlflowSource

PAGE = 1000
_EXPERIMENTS_AT_ONCE = 100

T = TypeVar("T")


class Experiment(Struct):
    experiment_id: str
    name: str


class Tag(Struct):
    key: str
    value: str = ""


class Metric(Struct):
    key: str
    value: float = float("nan")


class Dataset(Struct):
    name: str = ""
    digest: str = ""


class DatasetInput(Struct):
    dataset: Dataset


class ModelOutput(Struct):
    model_id: str


class RunInfo(Struct):
    run_id: str
    experiment_id: str
    status: str
    start_time: int = 0
    end_time: int | None = None
    artifact_uri: str = ""


class RunData(Struct):
    metrics: list[Metric] = []
    tags: list[Tag] = []


class RunInputs(Struct):
    dataset_inputs: list[DatasetInput] = []


class RunOutputs(Struct):
    model_outputs: list[ModelOutput] = []


class Run(Struct):
    info: RunInfo
    data: RunData = field(default_factory=RunData)
    inputs: RunInputs = field(default_factory=RunInputs)
    outputs: RunOutputs = field(default_factory=RunOutputs)


class Alias(Struct):
    version: str


class RegisteredModel(Struct):
    name: str
    aliases: list[Alias] = []


class Version(Struct):
    name: str
    version: str
    source: str = ""
    run_id: str = ""
    model_id: str = ""
    current_stage: str = "None"


class Mlflow:
    def __init__(self, source: MlflowSource) -> None:
        self._web = Web(source, "MLflow")
        self.name = self._web.name

    def experiments(self) -> list[Experiment]:
        return list(self._pages("POST", "experiments/search", "experiments", Experiment))

    def runs(self, experiments: Sequence[Experiment], since: int) -> Iterator[Run]:
        ids, recent = [e.experiment_id for e in experiments], f"attributes.start_time > {since}"
        for first in range(0, len(ids), _EXPERIMENTS_AT_ONCE):
            some = ids[first : first + _EXPERIMENTS_AT_ONCE]
            yield from self._pages(
                "POST", "runs/search", "runs", Run, experiment_ids=some, filter=recent
            )

    def models(self) -> list[RegisteredModel]:
        path = "registered-models/search"
        return list(self._pages("GET", path, "registered_models", RegisteredModel))

    def versions(self) -> list[Version]:
        # The usual order is by the last update, in which a version may move to a page already read.
        order = ["name", "version_number"]
        path = "model-versions/search"
        return list(self._pages("GET", path, "model_versions", Version, order_by=order))

    def run_location(self, run_id: str) -> str:
        return self._read(
            self._ask("GET", "runs/get", run_id=run_id).get("run"), Run
        ).info.artifact_uri

    def model_location(self, model_id: str) -> str:
        reply = self._ask("GET", f"logged-models/{quote(model_id, safe='')}")
        return self._read(reply.get("model", {}).get("info", {}).get("artifact_uri"), str)

    def version_location(self, version: Version) -> str:
        path = "model-versions/get-download-uri"
        reply = self._ask("GET", path, name=version.name, version=version.version)
        return self._read(reply.get("artifact_uri"), str)

    def _pages(self, method: str, path: str, key: str, kind: type[T], **ask: Any) -> Iterator[T]:
        tokens = set()
        while True:
            page = self._ask(method, path, max_results=PAGE, **ask)
            yield from (self._read(each, kind) for each in page.get(key, ()))
            if not (token := page.get("next_page_token")):
                return
            if token in tokens:
                raise SourceError(f"{self.name} gives the same page of {key} again and again")
            tokens.add(token)
            ask["page_token"] = token

    def _ask(self, method: str, path: str, **ask: Any) -> dict[str, Any]:
        content = {"params" if method == "GET" else "json": ask}
        reply, status = self._web.ask(method, f"api/2.0/mlflow/{path}", dict[str, Any], **content)
        if status == HTTPStatus.OK:
            return reply
        failure = (
            MissingError if reply.get("error_code") == "RESOURCE_DOES_NOT_EXIST" else SourceError
        )
        cause = str(reply.get("message", f"HTTP {status}"))[:200]
        raise failure(f"{self.name} refuses {path}: {cause}")

    def _read(self, value: object, kind: type[T]) -> T:
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise SourceError(f"{self.name} gives a reply that cannot be read: {error}") from None
