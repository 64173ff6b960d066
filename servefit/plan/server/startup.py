"""What an engine needs from its pod in order to start and to stop well, and to require a key."""

from servefit.engines import ENGINES, Launcher
from servefit.engines.operation import Operation, operation_of
from servefit.engines.runtimes import HUGGING_FACE, has_other_runtime, runtime_of
from servefit.load.config.settings import API_KEY_VARIABLE
from servefit.plan.compute.compute import Compute
from servefit.plan.manifests import Manifest, env_from_secret, env_list, literal
from servefit.plan.model.source import Source
from servefit.plan.patches.patch import patched, patches_for
from servefit.plan.server.container import Container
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
DRAIN_S = 300  # for a pod that is being stopped to finish its requests
PAUSE_S = 10  # before that, for the Service and the router to stop sending it new ones
STOP_HOOK = {"preStop": {"exec": {"command": ["sleep", str(PAUSE_S)]}}}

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
# vLLM's own key leaves /invocations, /pooling, /score and others open. And a Service chooses a replica only for
# a new connection, so one that is kept open would never reach a new replica, nor leave one that is stopping.
_ADD_MIDDLEWARE = '''\
import tempfile
folder = tempfile.mkdtemp()
with open(folder + "/servefit_door.py", "w") as module:
    module.write("""
import hmac, os
class RequireKey:
    def __init__(self, app):
        self.app, self.key = app, ("Bearer " + os.environ["VLLM_API_KEY"]).encode()
    async def __call__(self, scope, receive, send):
        is_open = scope["type"] == "lifespan" or scope["path"] in ("/health", "/metrics")
        if is_open or hmac.compare_digest(dict(scope["headers"]).get(b"authorization", b""), self.key):
            return await self.app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send(dict(type="websocket.close"))
        await send(dict(type="http.response.start", status=401, headers=[(b"content-type", b"application/json")]))
        await send(dict(type="http.response.body", body=b'{"error": "Unauthorized"}'))
class CloseConnection:
    def __init__(self, app):
        self.app = app
    async def __call__(self, scope, receive, send):
        async def closing(message):
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"connection", b"close")]
            await send(message)
        await self.app(scope, receive, closing)
""")
os.environ["PYTHONPATH"] = ":".join(filter(None, [folder, os.getenv("PYTHONPATH")]))
'''
_RUN_ENGINE = """\
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
"""


def loading_seconds(source: Source) -> int:
    """Returns how long the engine may take to download and load the weights."""
    return STARTUP_S + round(STARTUP_S_PER_GIB * (source.stored_gib or UNKNOWN_WEIGHTS_GIB))


def timeout_variables(engine: Launcher, seconds: int) -> dict[str, str]:
    return dict.fromkeys(engine.timeout_variables, str(seconds))


def most_replicas(inference: Inference, compute: Compute) -> int:
    """Returns how many replicas are replaced in turn by an update. Knative makes a new revision instead."""
    kserve = inference.kserve
    if inference.uses_knative:
        return 1
    if inference.autoscale:
        return inference.autoscale.max
    asked = max(kserve.min_replicas or 0, kserve.max_replicas or 0) if kserve else 0
    return asked or inference.replicas or default_replicas(inference, compute)


def default_replicas(inference: Inference, compute: Compute) -> int:
    """Returns as many as the nodes hold, or one for each node where GPUs are shared with others."""
    return compute.count if inference.gpu_memory else compute.capacity


def requires_key(inference: Inference) -> bool:
    return bool(inference.expose) and not inference.unauthenticated


def _runtime_starts_it(inference: Inference) -> bool:
    return has_other_runtime(inference) or runtime_of(inference) is HUGGING_FACE


def own_operation(inference: Inference, compute: Compute) -> Operation:
    """Returns what can be asked of the engine, which is nothing unless servefit writes its command."""
    if inference.template or inference.command or _runtime_starts_it(inference):
        return Operation()
    return operation_of(compute.launch.engine)


def closes_connections(inference: Inference, compute: Compute) -> bool:
    is_shared = inference.routing == "service" and most_replicas(inference, compute) > 1
    return is_shared and own_operation(inference, compute).takes_middleware


def _middleware(inference: Inference, compute: Compute) -> list[str]:
    names = ["CloseConnection"] if closes_connections(inference, compute) else []
    if requires_key(inference) and inference.routing == "service":
        names.append("RequireKey")
    takes_it = own_operation(inference, compute).takes_middleware
    return [f"--middleware=servefit_door.{name}" for name in names if takes_it]


def provide_for_clients(
    inference: Inference, compute: Compute, container: Container, template: Manifest, secret: str
) -> None:
    """Makes the engine require the key of an exposed server, and one of several replicas finish its requests."""
    own, operation = container.manifest, own_operation(inference, compute)
    flags = _middleware(inference, compute)
    if requires_key(inference) and inference.routing == "service":  # or the router requires it
        own["env"].append(
            env_from_secret(operation.key_variable or API_KEY_VARIABLE, secret, API_KEY_VARIABLE)
        )
        if operation.key_flag:
            flags.append(f"{operation.key_flag}=$({API_KEY_VARIABLE})")
    if most_replicas(inference, compute) > 1:
        own.setdefault("lifecycle", STOP_HOOK)
        template["spec"].setdefault("terminationGracePeriodSeconds", DRAIN_S + 2 * PAUSE_S)
        if start := container.start:
            engine = ENGINES[compute.launch.engine]
            draining = operation.drain_flags(start, DRAIN_S)
            flags += [flag for flag in draining if not engine.has_flag(start, flag.partition("=")[0])]
    if flags:
        own["command"] += flags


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
    if _middleware(inference, compute):
        steps.append(_ADD_MIDDLEWARE)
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
    if not (patches and container.engine_image and container.start) or _runtime_starts_it(inference):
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
        report = diagnostics.error if spec.cluster.is_new else diagnostics.warn
        report(path, message, code="no-user-id")
