"""SageMaker's training jobs and their logs, on loopback, moving only as a test says.

moto completes a training job at once, and cannot stop one. Here every request and every answer
is checked against botocore's model, and lists come in small pages.
"""

import json
import threading
import time
from collections import Counter, defaultdict
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from botocore.validate import validate_parameters

from fairgpu.platforms.aws import service_model
from tests.servers.aws import REGION
from tests.servers.aws_gaps import AwsError
from tests.waiting import wait_until

ACCOUNT = "123456789012"
ROLE = f"arn:aws:iam::{ACCOUNT}:role/training"
_SERVICES = {"SageMaker": "sagemaker", "Logs_20140328": "logs"}
_SUMMARY = (
    *("TrainingJobName", "TrainingJobArn", "TrainingJobStatus", "SecondaryStatus"),
    *("CreationTime", "LastModifiedTime"),
)
_model = cache(service_model)


def request(instance_type="ml.g5.xlarge", count=1, **more):
    return {
        "TrainingJobName": "train",
        "RoleArn": ROLE,
        "AlgorithmSpecification": {"TrainingImage": "lab/train:1", "TrainingInputMode": "File"},
        "OutputDataConfig": {"S3OutputPath": "s3://lab/output"},
        "ResourceConfig": {"InstanceType": instance_type, "InstanceCount": count},
        "StoppingCondition": {"MaxRuntimeInSeconds": 3600},
    } | more


class TrainingJob:
    def __init__(self, request, now):
        self.request, self.name, self._now = request, request["TrainingJobName"], now
        self.arn = f"arn:aws:sagemaker:{REGION}:{ACCOUNT}:training-job/{self.name}"
        self.tags = {tag["Key"]: tag["Value"] for tag in request.get("Tags", ())}
        self.streams, self.on_stop = defaultdict(list), lambda: None
        self.description = {key: value for key, value in request.items() if key != "Tags"} | {
            "TrainingJobArn": self.arn,
            "CreationTime": now(),
            "ModelArtifacts": {"S3ModelArtifacts": f"s3://lab/{self.name}/model.tar.gz"},
            "SecondaryStatusTransitions": [],
        }

    @property
    def status(self):
        return self.description["TrainingJobStatus"]

    def advance(self, stage="Training", status="InProgress", **more):
        """From Downloading on, it has its instances."""
        now, before = self._now(), self.description
        steps = [*before["SecondaryStatusTransitions"], {"Status": stage, "StartTime": now}]
        times = {"TrainingStartTime": now} if stage in ("Downloading", "Training") else {}
        self.description = {
            **times,
            **before,
            "TrainingJobStatus": status,
            "SecondaryStatus": stage,
            "SecondaryStatusTransitions": steps,
            "LastModifiedTime": now,
            **more,
        }

    def finish(self):
        self.advance("Completed", "Completed", TrainingEndTime=self._now())

    def fail(self, reason="AlgorithmError: it broke, exit code: 1"):
        self.advance("Failed", "Failed", TrainingEndTime=self._now(), FailureReason=reason)

    def stopped(self, stage="Stopped"):
        self.advance(stage, "Stopped", TrainingEndTime=self._now())

    def print(self, line, host="algo-1"):
        event = {"timestamp": int(self._now() * 1000), "message": line}
        self.streams[f"{self.name}/{host}-1700000000"].append(event)


class SageMaker:
    def __init__(self):
        self.reset()
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {
            "AWS_ENDPOINT_URL_SAGEMAKER": self.url,
            "AWS_ENDPOINT_URL_CLOUDWATCH_LOGS": self.url,
        }

    def reset(self):
        self.jobs, self.calls, self.now, self.page_size = {}, Counter(), time.time, 3
        self.first_stage, self.on_create = "Training", lambda _: None
        self.stops_at_once = True
        """Otherwise a job is Stopping until its `stopped`."""
        self.errors = {}
        """By operation, or "*": the code and message that it fails with."""
        self.erring = ""
        """How the names of the training jobs begin to which `errors` apply."""
        self.lose_replies = Counter()
        """By operation: how many more are carried out, and then answered with an error."""

    def of(self, job, run=1):
        """The training job of a run, once it is there."""

        def found():
            prefix = f"fairgpu-{job}-{run}-"
            return [each for name, each in list(self.jobs.items()) if name.startswith(prefix)]

        return wait_until(found)[-1]

    def at(self, arn):
        return self.jobs[arn.rpartition("/")[2]]

    def add(self, request):
        job = TrainingJob(request, lambda: self.now())
        job.advance(self.first_stage)
        self.jobs[job.name] = job
        self.on_create(job)
        return job

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, target, asked):
        service, operation = target.split(".")
        model = _model(_SERVICES[service]).operation_model(operation)
        with self._lock:
            self.calls[operation] += 1
            error = self.errors.get(operation) or self.errors.get("*")
            if error and asked.get("TrainingJobName", "").startswith(self.erring):
                raise AwsError(*error)
            validate_parameters(asked, model.input_shape)
            answer = getattr(self, f"_{operation}")(asked)
            if self.lose_replies[operation]:
                self.lose_replies[operation] -= 1
                raise AwsError("InternalFailure", "Try again.")
        if model.output_shape:
            validate_parameters(answer, model.output_shape)
        return answer

    def _named(self, asked):
        if (job := self.jobs.get(asked["TrainingJobName"])) is None:
            raise AwsError("ValidationException", "Requested resource not found.")
        return job

    def _CreateTrainingJob(self, asked):
        if asked["TrainingJobName"] in self.jobs:
            raise AwsError("ResourceInUse", "Training job names must be unique.")
        return {"TrainingJobArn": self.add(asked).arn}

    def _DescribeTrainingJob(self, asked):
        known = _model("sagemaker").shape_for("DescribeTrainingJobResponse").members
        return {k: v for k, v in self._named(asked).description.items() if k in known}

    def _StopTrainingJob(self, asked):
        if (job := self._named(asked)).status != "InProgress":
            raise AwsError("ValidationException", f"The training job is in status {job.status}.")
        job.advance("Stopping", "Stopping")
        job.on_stop()
        if self.stops_at_once:
            job.stopped()
        return {}

    def _ListTrainingJobs(self, asked):
        found = [
            {key: job.description[key] for key in _SUMMARY}
            for name, job in list(self.jobs.items())
            if asked.get("NameContains", "") in name
            and job.description["LastModifiedTime"] > asked.get("LastModifiedTimeAfter", 0)
        ]
        return self._page("TrainingJobSummaries", found, asked, size=asked.get("MaxResults", 10))

    def _ListTags(self, asked):
        return self._page("Tags", self.at(asked["ResourceArn"]).request.get("Tags", []), asked)

    def _DescribeLogStreams(self, asked):
        names = (name for job in list(self.jobs.values()) for name in list(job.streams))
        found = [{"logStreamName": n} for n in names if n.startswith(asked["logStreamNamePrefix"])]
        return self._page("logStreams", found, asked, token="nextToken", size=1)

    def _GetLogEvents(self, asked):
        stream, start = asked["logStreamName"], int(asked.get("nextToken", 0))
        events = self.jobs[stream.partition("/")[0]].streams[stream][start:][: self.page_size]
        return {"events": events, "nextForwardToken": str(start + len(events))}

    def _page(self, key, items, asked, token="NextToken", size=None):
        start = int(asked.get(token, 0))
        end = start + (size or self.page_size)
        return {key: items[start:end]} | ({token: str(end)} if end < len(items) else {})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, answer = 200, self.server.answer(self.headers["X-Amz-Target"], asked)
        except AwsError as error:
            status = 500 if error.args[0] == "InternalFailure" else 400
            answer = dict(zip(("__type", "message"), error.args, strict=True))
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
