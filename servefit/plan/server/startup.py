"""What an engine needs from its pod in order to start: time, a user name, a home, a driver and its peers."""

from servefit.engines import ENGINES, Launcher
from servefit.engines.runtimes import HUGGING_FACE, has_other_runtime, runtime_of
from servefit.plan.manifests import Manifest, env_list, literal
from servefit.plan.model.source import Source
from servefit.plan.patches.patch import patched, patches_for
from servefit.plan.server.container import Container
from servefit.plan.sizing.compute import Compute
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference
from servefit.spec.stack import Spec

STARTUP_S = 600
STARTUP_S_PER_GIB = 20  # to download and load at about 50 MiB/s
UNKNOWN_WEIGHTS_GIB = 60
NODE_AND_IMAGE_S = 900  # for a node to come up and pull the image

USER, HOME = "server", "/home/server"
# Older GPUs run the kernels as they are shipped. On later ones the driver must compile some from PTX.
COMPILES_PTX_FROM = 9.0
COMPAT_FOLDER = "/usr/local/cuda/compat"
OWN_COMPAT_CHOICE = "VLLM_ENABLE_CUDA_COMPATIBILITY"
MEETING_PORT = 29499

# Only the node knows its driver. Forcing the libraries on a newer driver, or on a GPU that they do not
# support, would break a server that works, so the script tries them first.
_CHOOSE_DRIVER = """\
import glob, subprocess
ASK = ("import ctypes as c; driver, version = c.CDLL('libcuda.so.1'), c.c_int(); "
       "driver.cuInit(0) or driver.cuDriverGetVersion(c.byref(version)); print(version.value)")
def cuda(env):
    return int(subprocess.run([sys.executable, "-c", ASK], env=env, capture_output=True).stdout or 0)
for library in glob.glob("{folder}/**/libcuda.so.1", recursive=True):
    path = ":".join(filter(None, [os.path.dirname(library), os.getenv("LD_LIBRARY_PATH")]))
    if cuda(dict(os.environ, LD_LIBRARY_PATH=path)) > cuda(os.environ):
        print("servefit: the driver is older than this image's CUDA, so it loads", library, flush=True)
        os.environ["LD_LIBRARY_PATH"] = path
"""
# Some of vLLM's waits for another node cannot be set, such as the five minutes of a data-parallel rank.
_MEET_PEERS = """\
import socket, time
print("servefit: waiting for the other nodes of this replica", flush=True)
if os.environ["LWS_WORKER_INDEX"] == "0":
    both = socket.has_dualstack_ipv6()
    door = socket.create_server(("", {port}), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both)
    for peer in [door.accept()[0] for _ in range(int(os.environ["LWS_GROUP_SIZE"]) - 1)]:
        peer.sendall(b"1")
else:
    while True:
        try:
            if socket.create_connection((os.environ["LWS_LEADER_ADDRESS"], {port})).recv(1):
                break
        except OSError:
            pass
        time.sleep(1)
"""
_RUN_ENGINE = """\
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
"""


def loading_seconds(source: Source) -> int:
    """Returns how long the engine may take to download and load the weights."""
    return STARTUP_S + round(STARTUP_S_PER_GIB * (source.stored_gib or UNKNOWN_WEIGHTS_GIB))


def timeout_variables(engine: Launcher, seconds: int) -> dict[str, str]:
    return dict.fromkeys(engine.timeout_variables, str(seconds))


def preamble(inference: Inference, source: Source, compute: Compute, queued: bool) -> tuple[str, ...]:
    """Returns the words that go before the engine's command, if the pod has anything to do first.

    `queued` says that the nodes come from a queue, one by one.
    """
    if inference.template or has_other_runtime(inference) or (inference.command and not source.args.command):
        return ()  # it may start anything, in an image without Python
    gpu, steps = compute.machine.gpu if compute.machine else None, []
    compiles_ptx = compute.gpus and (gpu is None or gpu.capability >= COMPILES_PTX_FROM)
    recent = ENGINES[compute.launch.engine].needs_recent_driver
    if compiles_ptx and recent and OWN_COMPAT_CHOICE not in inference.env:
        steps.append(_CHOOSE_DRIVER.format(folder=COMPAT_FOLDER))
    if queued and compute.nodes_per_replica > 1:
        steps.append(_MEET_PEERS.format(port=MEETING_PORT))
    script = "".join(["import os, signal, sys\n", *steps, _RUN_ENGINE])
    return ("python3", "-c", literal(script)) if steps else ()


def provide_for_engine(
    spec: Spec, diagnostics: Diagnostics, compute: Compute, container: Container, template: Manifest
) -> None:
    """Adds timeouts, a user name and writable folders to `template`, judging by the pod as it will be patched."""
    inference, engine, own = spec.inference, ENGINES[compute.launch.engine], container.manifest
    pod = patched(template, patches_for(spec.pods, "server")).get("spec") or {}
    main: Manifest = next(iter(pod.get("containers") or ()), {})
    security = (pod.get("securityContext") or {}) | (main.get("securityContext") or {})
    mounted = [each.get("mountPath", "") for each in main.get("volumeMounts") or ()]
    taken = {each.get("name") for each in main.get("env") or ()}
    _check_user(spec, diagnostics, engine, container, security)

    env: dict[str, str] = {}
    seconds = _probe_seconds(main.get("startupProbe") or own["startupProbe"])
    if not inference.template or inference.engine or compute.launch.engine in own.get("image", ""):
        env |= timeout_variables(engine, seconds)
    if container.start and not inference.command:
        own["command"] += [f"{flag}={seconds}" for flag in engine.timeout_flags(container.start)]

    folders = {"servefit-tmp": "/tmp"} if security.get("readOnlyRootFilesystem") else {}
    confined = any(map(security.get, ("runAsUser", "runAsNonRoot", "readOnlyRootFilesystem")))
    # An admission webhook may choose the user unseen, so root keeps its home only where files may lie in it.
    uses_roots_home = not container.engine_image or any(path.startswith("/root") for path in mounted)
    if confined or not inference.template:
        env["USER"] = USER  # PyTorch fails on import for a user id that has no name
    if "HOME" not in taken and (confined or not uses_roots_home):
        env["HOME"] = folders["servefit-home"] = HOME
    own["env"] += env_list({name: value for name, value in env.items() if name not in taken})
    for name, path in folders.items():
        if path not in mounted:
            template["spec"]["volumes"].append({"name": name, "emptyDir": {}})
            own["volumeMounts"].append({"name": name, "mountPath": path})


def _probe_seconds(probe: Manifest) -> int:
    """Returns how long a startup probe waits. The defaults are those of Kubernetes."""
    tries, period = probe.get("failureThreshold") or 3, probe.get("periodSeconds") or 10
    return int((probe.get("initialDelaySeconds") or 0) + tries * period)


def _check_user(
    spec: Spec, diagnostics: Diagnostics, engine: Launcher, container: Container, security: Manifest
) -> None:
    """Reports a user that the engine's own image, which runs as root, cannot start with."""
    inference, patches = spec.inference, patches_for(spec.pods, "server")
    runtimes_image = has_other_runtime(inference) or runtime_of(inference) is HUGGING_FACE
    if not (patches and container.engine_image and container.start) or runtimes_image:
        return
    path, user, not_root = patches[-1].path, security.get("runAsUser"), security.get("runAsNonRoot")
    if (user or not_root) and engine.needs_root(container.start):
        message = (
            f"{container.engine_image} keeps its Python under /root, so only root can start it. "
            "Choose another engine or version, or give your own `inference.image`."
        )
        diagnostics.error(path, message, code="image-needs-root")
    elif not_root and not user:
        message = (
            "with `runAsNonRoot` alone, Kubernetes does not start an image that runs as root, as the engine's "
            "does. Add `runAsUser: 2000`."
        )
        # On a user's cluster a webhook may choose the user, as OpenShift's does.
        report = diagnostics.error if spec.cluster.cloud and not spec.cluster.existing else diagnostics.warn
        report(path, message, code="no-user-id")
