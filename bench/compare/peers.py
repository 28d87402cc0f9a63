"""Installs and starts the peers, which are the programs that Lockstep is compared with.

Each peer runs with its fastest settings. A peer that is not available is None.
"""

import os
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from programs import COMMON_SETTINGS, CORES, BenchError, Command, Server, serving

BENCH = Path(__file__).resolve().parent.parent
HOME = BENCH.parent / "build/bench"
ONE_CORE = CORES[-1:]
SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONDONTWRITEBYTECODE": "1",
}
# These settings make malloc keep freed buffers, as Lockstep's allocator does. Otherwise the peers
# would pay to page them in again at each step.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
STEP_SETTINGS = SETTINGS | KEEP_FREED_MEMORY


def say(text: str) -> None:
    print(f"bench: {text}", file=sys.stderr, flush=True)


def install() -> str:
    """Returns the Python of an environment that has bench/requirements.txt."""
    folder, wanted = HOME / "python", BENCH / "requirements.txt"
    python, stamp = folder / "bin/python", folder / "installed.txt"
    if not stamp.exists() or stamp.read_text() != wanted.read_text():
        say(f"installing {', '.join(wanted.read_text().split())} into {folder}; that takes some GB")
        Command([sys.executable, "-m", "venv", "--clear", folder]).run()
        Command([python, "-m", "pip", "install", "--quiet", "--requirement", wanted]).run()
        stamp.write_text(wanted.read_text())
    return str(python)


class Peers:
    def __init__(self, programs: Path, device: str, stack: ExitStack) -> None:
        self.programs, self.device, self.stack = programs, device, stack
        self.versions: dict[str, str] = {}
        self.skipped: list[str] = []

    @cached_property
    def python(self) -> str:
        # Install nothing for GPU runs. The machine may be offline, and its own PyTorch, if it has
        # one, is the one that suits its driver.
        given = os.environ.get("LOCKSTEP_BENCH_PYTHON")
        if given and not shutil.which(given):
            raise BenchError(f"LOCKSTEP_BENCH_PYTHON is {given!r}, which is not a program")
        return given or (sys.executable if self.device == "cuda" else install())

    def ask_python(self, code: str) -> str:
        return Command([self.python, "-c", code]).run().output.strip()

    def has(self, name: str, package: str) -> bool:
        code = f"import importlib.metadata as m; print(m.version({package!r}))"
        python = self.python  # Outside the try, so that a failed install is an error, not a skip.
        try:
            self.versions[name] = self.ask_python(code)
        except BenchError:
            self.skipped.append(f"{name}, which {python} does not have")
        return name in self.versions

    @cached_property
    def has_torch(self) -> bool:
        if not self.has("PyTorch", "torch"):
            return False
        check = "import torch; print(torch.cuda.is_available())"
        if self.device == "cuda" and self.ask_python(check) != "True":
            self.skipped.append("PyTorch, which sees no GPU")
            return False
        return True

    def note_torch_blas(self) -> None:
        """Adds the library that does PyTorch's matrix products to the report's versions."""
        if self.has_torch:
            build = self.ask_python("import torch; print(torch.__config__.show())")
            found = re.search(r"BLAS_INFO=(\w+)", build)
            self.versions["PyTorch's BLAS"] = found[1] if found else "unknown"

    def serve_torch(self, ranks: int) -> Server | None:
        if not self.has_torch:
            return None
        store = Path(self.stack.enter_context(tempfile.TemporaryDirectory())) / "store"
        cores = ONE_CORE if ranks == 1 and self.device == "cpu" else CORES
        script = [self.python, BENCH / "peers/torch_server.py", self.device]
        rank = Command(script, STEP_SETTINGS, cores)
        return self.serve([rank.plus(r, ranks, store) for r in range(ranks)])

    def serve(self, ranks: list[Command]) -> Server:
        server = self.stack.enter_context(serving(ranks))
        server.seconds("ready")  # Wait for its imports, which would disturb other timings.
        return server

    @cached_property
    def torch(self) -> Server | None:
        return self.serve_torch(1)

    @cached_property
    def ddp(self) -> Server | None:
        return self.serve_torch(2)

    @cached_property
    def torchrun(self) -> Command | None:
        if not self.has_torch:
            return None
        start = [self.python, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        return Command([*start, *loopback, BENCH / "peers/torch_mlp.py"], STEP_SETTINGS)

    @cached_property
    def has_jax(self) -> bool:
        if COMMON_SETTINGS:
            # Its products use AVX-512 even under --xla_cpu_max_isa=AVX2, as a profile shows.
            self.skipped.append("JAX, which cannot be held to AVX2")
            return False
        return self.has("JAX", "jax")

    @cached_property
    def jax(self) -> Server | None:
        if not self.has_jax:
            return None
        # XLA sizes its thread pools by the cores that it may use.
        script = [self.python, BENCH / "peers/jax_server.py"]
        return self.serve([Command(script, STEP_SETTINGS, ONE_CORE)])

    def compile_for_libtorch(self, name: str) -> Path:
        """Builds a program of bench/peers against PyTorch's wheel, unless it is up to date."""
        wheel = self.ask_python("import importlib.util as u; print(u.find_spec('torch').origin)")
        headers, libraries = Path(wheel).with_name("include"), Path(wheel).with_name("lib")
        program, stamp = HOME / name, HOME / f"{name}.txt"
        source = BENCH / f"peers/{name}.cc"
        inputs = [wheel, self.versions["PyTorch"], source.read_text()]
        recipe = "\n".join([*inputs, (BENCH / "timing.hpp").read_text()])
        if not stamp.exists() or stamp.read_text() != recipe:
            say(f"compiling {program}")
            HOME.mkdir(parents=True, exist_ok=True)
            compiler = Command([os.environ.get("CXX") or "c++", "-std=c++20", "-O2", source])
            linked = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltorch_cpu", "-lc10"]
            compiler.plus("-isystem", headers, *linked, "-o", program).run()
            stamp.write_text(recipe)
        return program

    @cached_property
    def libtorch(self) -> Command | None:
        if not self.has_torch:
            return None
        return Command([self.compile_for_libtorch("libtorch_step")], STEP_SETTINGS, ONE_CORE)

    @cached_property
    def libtorch_models(self) -> Command | None:
        if not self.has_torch:
            return None
        return Command([self.compile_for_libtorch("libtorch_models")], KEEP_FREED_MEMORY)

    @cached_property
    def jax_models(self) -> Command | None:
        # This peer takes its weights from PyTorch.
        if not (self.has_torch and self.has_jax):
            return None
        return Command([self.python, "-B", BENCH / "peers/jax_models.py"], KEEP_FREED_MEMORY)

    @cached_property
    def floor(self) -> Command | None:
        if not (self.programs / "floor-bench").exists():
            self.skipped.append("the floor, since the build has no oneDNN")
            return None
        return Command([self.programs / "floor-bench"], SETTINGS, ONE_CORE)

    @cached_property
    def mpi(self) -> Command | None:
        is_built = (self.programs / "mpi-bench").exists() and shutil.which("mpirun")
        version = Command(["mpirun", "--version"]).run().output if is_built else ""
        if "Open MPI" not in version:
            self.skipped.append("Open MPI, which the build does not have")
            return None
        self.versions["Open MPI"] = version.splitlines()[0].split()[-1]
        # Use only the shared-memory transport, and bind each rank to a core.
        settings = {
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,vader",
            "OMPI_MCA_oob_tcp_if_include": "lo",
        }
        start = ["mpirun", "--allow-run-as-root", "-n", "2", "--bind-to", "core"]
        return Command([*start, self.programs / "mpi-bench"], STEP_SETTINGS | settings)
