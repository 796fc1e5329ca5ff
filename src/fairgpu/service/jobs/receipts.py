"""What a submitter is told of the terms on which the job will run."""

from fairgpu.backends.kubernetes.manifests import CHECKPOINT_VOLUME, keeps_checkpoints
from fairgpu.model.jobs import Claim
from fairgpu.model.training import Training
from fairgpu.model.units import format_duration
from fairgpu.policy.policy import Policy
from fairgpu.store.records import JobRecord


def receipt(job: JobRecord, claim: Claim, policy: Policy, request: Training | None) -> str:
    after = "it is queued again" if job.resumable else "it fails"
    timeout = f"It times out after {format_duration(job.timeout)} of running"
    caveat = _caveat(job, policy, request)
    return f"{_protection(job, claim)}. If preempted, {after}. {timeout}.{caveat}"


def _protection(job: JobRecord, claim: Claim) -> str:
    slice_ = format_duration(job.min_runtime)
    if claim is Claim.GUARANTEED:
        at_first = f", and nothing can for {slice_}" if job.min_runtime else ""
        return f"Within the quota, no other account can preempt it{at_first}"
    if claim is Claim.FUNDED:
        return f"Each funded run is protected for {slice_}"
    return "It runs on spare GPUs, and may be preempted at any time"


def _caveat(job: JobRecord, policy: Policy, request: Training | None) -> str:
    if request:
        kept = request.checkpoints or "CheckpointConfig" in request.request or not job.resumable
        return "" if kept else " The request has no CheckpointConfig, so each run starts afresh."
    if job.image and job.resumable and not keeps_checkpoints(policy.pod_template(job.account)):
        lack = f'the policy\'s pod_template has no volume named "{CHECKPOINT_VOLUME}"'
        return f" Its checkpoints will not outlive a run, because {lack}."
    return ""
