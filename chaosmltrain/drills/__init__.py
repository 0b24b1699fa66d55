"""The standard experiments. A new scenario is one row of its target."""

from chaosmltrain.drills.compute import COMPUTE
from chaosmltrain.drills.dataproc import DATAPROC
from chaosmltrain.drills.gke import GKE
from chaosmltrain.drills.kubernetes import KUBERNETES
from chaosmltrain.drills.local import LOCAL

TARGETS = {"local": LOCAL, "kubernetes": KUBERNETES, "gke": GKE, "dataproc": DATAPROC, "compute": COMPUTE}
