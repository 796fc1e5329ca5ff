"""What a job finds in its environment, and the rest of its supervisor's plan."""

from collections.abc import Sequence

from fairgpu.backends.local.layout import Layout
from fairgpu.backends.local.supervision.plan import Plan
from fairgpu.backends.protocol import Launch
from fairgpu.model.limits import LARGEST_LOG, LOG_TAIL
from fairgpu.model.units import SECOND


def plan_for(launch: Launch, cards: Sequence[int], layout: Layout) -> Plan:
    return Plan(
        folder=str(layout.folder(launch.run).path),
        log=str(layout.log(launch.run.job)),
        largest_log=LARGEST_LOG,
        log_tail=LOG_TAIL,
        checkpoints=str(layout.checkpoints(launch.run.job)),
        command=list(launch.command),
        directory=launch.directory,
        unix_user=launch.unix_user,
        environment=_shared(launch, layout),
        replicas=[
            _own(number, launch.shape.gpus, cards) for number in range(launch.shape.replicas)
        ],
    )


def _shared(launch: Launch, layout: Layout) -> dict[str, str]:
    # The submitter's own FAIRGPU_* hold their token, or describe the job that submitted this one.
    submitted = {
        name: value for name, value in launch.environment.items() if not name.startswith("FAIRGPU_")
    }
    seconds, milliseconds = divmod(launch.slice_end, SECOND)
    ours = {
        # NVML numbers cards in this order, and CUDA by default does not.
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "FAIRGPU_JOB_ID": str(launch.run.job),
        "FAIRGPU_RUN": str(launch.run.number),
        "FAIRGPU_SLICE_END": f"{seconds}.{milliseconds:03}",
        "FAIRGPU_CHECKPOINT_DIR": str(layout.checkpoints(launch.run.job)),
        "FAIRGPU_STOP_FILE": str(layout.folder(launch.run).stop_file),
        "FAIRGPU_REPLICAS": str(launch.shape.replicas),
    }
    if launch.array_index is not None:
        ours["FAIRGPU_ARRAY_INDEX"] = str(launch.array_index)
    return submitted | ours


def _own(replica: int, gpus: int, cards: Sequence[int]) -> dict[str, str]:
    visible = cards[replica * gpus : (replica + 1) * gpus]
    return {"FAIRGPU_REPLICA": str(replica), "CUDA_VISIBLE_DEVICES": ",".join(map(str, visible))}
