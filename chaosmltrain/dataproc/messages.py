"""The client's message types, for annotations only: its library is too slow to import just for them."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from google.cloud.dataproc_v1 import AutoscalingPolicy, Cluster, InstanceGroupConfig, Job
else:
    AutoscalingPolicy = Cluster = InstanceGroupConfig = Job = Any

__all__ = ["AutoscalingPolicy", "Cluster", "InstanceGroupConfig", "Job"]
