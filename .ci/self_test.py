#!/usr/bin/env python3
"""Shows that CI's own checks can fail, by planting one fault of each kind in a tiny project."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class PlantedProject(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.addCleanup(shutil.rmtree, self.root)

    def write(self, path: str, text: str) -> Path:
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def errors_of(self, *command: str | Path, **variables: str) -> str:
        """Runs a check and returns its errors. It must fail exactly when it prints some."""
        result = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, check=False
        )
        self.assertEqual(result.returncode != 0, bool(result.stderr), result.stderr)
        return result.stderr


def include(*paths: str) -> str:
    return "".join(f"#include <lockstep/{path}>\n" for path in paths)


SOUND_TREE = {
    "lockstep.hpp": include("distributed/run.hpp", "distributed/comm_hook.hpp"),
    "distributed/run.hpp": "",
    "distributed/comm_hook.hpp": "",
    "distributed/launch/run.cpp": include("distributed/run.hpp", "distributed/ddp/a.hpp"),
    "distributed/ddp/a.hpp": include("distributed/comm_hook.hpp", "core/os/file.hpp"),
    "distributed/job/a.hpp": "",
    "examples/common/flags.hpp": include("lockstep.hpp"),
    "examples/mlp/model.hpp": '#include "common/flags.hpp"\n#include "table/cells.hpp"\n',
    "examples/mlp/table/cells.hpp": "",
}

# A file to plant, its text, and a part of the error that it must cause.
LAYER_FAULTS = [
    ("nn/a.cpp", include("optim/sgd.hpp"), "nn/ may not include optim/sgd.hpp"),
    ("nn/a.cpp", include("nn/../optim/sgd.hpp"), "nn/ may not include"),
    ("nn/a.cpp", include("lockstep.hpp"), "nn/ may not include lockstep.hpp"),
    ("nn/a.cpp", '#include "../optim/sgd.hpp"', "as <lockstep/...>"),
    ("core/a.cpp", include("core/os/file.hpp"), "core/ may not include"),
    ("core/cpu/a.cpp", include("core/capture/a.hpp"), "core/cpu/ may not include"),
    ("autograd/a.cpp", include("autograd/ops/a.hpp"), "autograd/ may not include"),
    ("data/a.cpp", include("data/csv.hpp"), "data/ may not include data/csv.hpp"),
    ("distributed/ddp/b.cpp", include("distributed/run.hpp"), "ddp/ may not include"),
    ("distributed/comm_hook.hpp", include("distributed/job/a.hpp"), "ddp/ may not include"),
    ("distributed/a.hpp", "", "only public headers"),
    ("distributed/run.cpp", "", "only public headers"),
    ("distributed/extra/a.cpp", "", "no row for distributed/extra/"),
    ("examples/common/a.cpp", '#include "../mlp/model.hpp"', "common/ may not include"),
    ("examples/mlp/table/a.cpp", '#include "model.hpp"', "table/ may not include"),
    ("examples/a.cpp", include("distributed/ddp/a.hpp"), "private header"),
    ("examples/a.cpp", '#include "../distributed/ddp/a.hpp"', "not a file in examples/"),
    ("examples/a.cpp", "detail::Array array;", "namespace detail"),
    ("examples/a.cpp", "using namespace lockstep::detail;", "namespace detail"),
]


class Layers(PlantedProject):
    def setUp(self) -> None:
        super().setUp()
        for path, text in SOUND_TREE.items():
            self.write(path, text)

    def check(self) -> str:
        return self.errors_of(ROOT / ".ci/check-layers", self.root)

    def test_a_sound_tree_passes(self) -> None:
        self.assertEqual(self.check(), "")

    def test_each_fault_fails(self) -> None:
        for path, text, error in LAYER_FAULTS:
            with self.subTest(path=path, text=text):
                file = self.write(path, text)
                errors = self.check()
                file.write_text(SOUND_TREE[path]) if path in SOUND_TREE else file.unlink()
                self.assertRegex(errors, f"^{re.escape(path)}:.*{re.escape(error)}.*\n$")

    def test_a_public_header_needs_a_folder(self) -> None:
        (self.root / "distributed/launch/run.cpp").unlink()
        self.assertIn("no subfolder has its source", self.check())

    def test_a_faulty_table_fails(self) -> None:
        script = (ROOT / ".ci/check-layers").read_text()
        shutil.copy(ROOT / ".ci/headers.py", self.root)
        for allowed, error in (("core/cpu", "has a cycle"), ("core/none", "has no row")):
            faulty = script.replace('"core/os": "core"', f'"core/os": "{allowed}"')
            self.assertIn(error, self.errors_of("python3", self.write("check", faulty), self.root))


# Each comment that starts with "Needed:" names the error that its absence must cause.
SOUND_HEADER = """#pragma once
/// \\file Needed: lockstep.hpp

/// Needed: MACRO
#define MACRO 1

namespace lockstep {
namespace detail {
class Declared;
}

namespace detail {
/// Hidden.
void helper();
void bare_helper();
/// Hidden.
class Base {
 public:
  /// Needed: inherited()
  void inherited();

 protected:
  /// Hidden.
  void for_the_library();
};
class PrivateBase {
 public:
  void unreachable();
};
}  // namespace detail

/// Needed: overload(int)
void overload(int);
/// Needed: overload(double)
void overload(double);
/// Needed: Alias
using Alias = int;
/// Needed: kConstant
inline constexpr int kConstant = 1;
/// Needed: Colour
enum class Colour {
  Red,  ///< Needed: Red
};
/// Needed: lockstep::Options
struct Options {
  int field = 0;  ///< Needed: field
  /// Needed: operator==
  bool operator==(const Options&) const = default;
};
/// Needed: lockstep::Derived
template <class T>
class Derived : private detail::PrivateBase, public detail::Base {
 public:
  /// Needed: Derived(T)
  explicit Derived(T);
  Derived(const Derived&) = delete;
  Derived& operator=(Derived&&) noexcept = default;
  ~Derived() = default;
  /// Needed: lockstep::Derived::Nested
  struct Nested {};
  /// Needed: operator+
  friend int operator+(Derived, Derived) { return 0; }

 protected:
  /// Needed: for_subclasses()
  void for_subclasses();

 private:
  friend class detail::Declared;
  struct Secret {
    int part;
  };
  /// Hidden.
  int secret_;
};
Derived(const char*) -> Derived<int>;
}  // namespace lockstep
"""


class Reference(PlantedProject):
    def generate(self, header: str) -> str:
        self.write("lockstep.hpp", header)
        self.write("docs/reference/main_page.dox", "/// \\namespace lockstep\n/// All of it.\n")
        return self.errors_of(ROOT / "docs/reference/generate.py", self.root, self.root / "out")

    def test_inherited_methods_appear_and_private_names_do_not(self) -> None:
        self.assertEqual(self.generate(SOUND_HEADER), "")
        pages = {page.name: page.read_text() for page in self.root.glob("out/html/*.html")}
        self.assertIn("Needed: inherited()", pages["classlockstep_1_1Derived.html"])
        for name, text in pages.items():
            self.assertNotRegex(text, r"Hidden\.|helper|unreachable|Secret", name)

    def test_each_missing_comment_fails(self) -> None:
        for comment in re.finditer(r"///(<| \\file)? Needed: (.*)", SOUND_HEADER):
            with self.subTest(name=comment[2]):
                header = SOUND_HEADER[: comment.start()] + SOUND_HEADER[comment.end() :]
                self.assertRegex(self.generate(header), rf": {re.escape(comment[2])}.* has no ///")

    def test_a_malformed_comment_fails(self) -> None:
        self.assertIn("unknown command", self.generate(SOUND_HEADER.replace(": Alias", " \\oops")))


class Run(PlantedProject):
    def skips(self, line: str) -> str:
        log = self.write("log", f"{line}\ncases: 1 passed, 0 failed, 1 skipped\n")
        return self.errors_of(ROOT / ".ci/check-skips", log)

    def test_only_missing_hardware_or_weights_excuse_a_skip(self) -> None:
        self.assertEqual(self.skips("SKIPPED: a [this CPU lacks AVX-512 BF16]"), "")
        self.assertEqual(self.skips("SKIPPED: a [this CPU lacks AVX-512] [there is no GPU]"), "")
        self.assertEqual(self.skips("SKIPPED: a [the published weights are not at hand]"), "")
        for line in (
            "SKIPPED: a [the published weights are not at hand, or are damaged]",
            "SKIPPED: accuracy [Fashion-MNIST is not installed]",
            "SKIPPED: launchers [torchrun, since it is not on the PATH]",
            "SKIPPED: a job [there is no Fashion-MNIST] [there is no GPU]",
        ):
            self.assertIn(line, self.skips(line))

    def test_a_log_without_tests_fails(self) -> None:
        errors = self.errors_of(ROOT / ".ci/check-skips", self.write("log", ""))
        self.assertIn("no test cases", errors)

    def test_ci_refuses_to_run_without_nvcc(self) -> None:
        # Use a copy, so that CI cannot start itself again if the refusal is ever lost.
        shutil.copytree(ROOT / "setup", self.root / "setup")
        script = self.write(".ci/run", (ROOT / ".ci/run").read_text())
        nowhere = str(self.root / "nowhere")
        errors = self.errors_of("bash", script, CUDACXX=nowhere, CUDA_HOME=nowhere)
        self.assertIn("CI needs nvcc", errors)


if __name__ == "__main__":
    unittest.main()
