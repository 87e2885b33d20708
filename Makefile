# The way in: gets the dependencies, then drives CMake. docs/contributing.md describes the targets.

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BACK_ENDS := GGML_CUDA GGML_VULKAN GGML_METAL GGML_HIP GGML_RPC
CMAKE_FLAGS += $(foreach name,$(BACK_ENDS),$(if $($(name)),-D$(name)=$($(name))))

VENV := .deps/venv
LLAMA := .deps/llama.cpp
PYTHON := $(VENV)/bin/python
export PATH := $(abspath $(VENV)/bin):$(PATH)
# Lets ccache serve a checkout in another folder.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

MODELS := build/models
TEST_MODELS := $(foreach shape,qwen35 gemma4 gemma4-head llama mamba rwkv7 bert,$(MODELS)/$(shape)-tiny.gguf)
TEST_MODELS += $(MODELS)/qwen3vl_merger.mmproj $(MODELS)/gemma3.mmproj
BENCH_MODELS ?= $(foreach shape,qwen35-0.8b qwen35-2b qwen35-moe-slice llama-1b,$(MODELS)/$(shape).gguf)
SOURCES = $(shell find src tests bench -name '*.cpp' -o -name '*.h')
SCRIPTS := .ci/run $(wildcard scripts/*) packaging/reprise-router
DENO := DENO_NO_UPDATE_CHECK=1 $(VENV)/bin/deno

compile = $(VENV)/bin/cmake --build $(BUILD) -j $(JOBS) --target

.PHONY: all run install package test lint format sanitize test-neon test-agents test-upstream bench bench-interfaces
.PHONY: peer configure tools unit-tests clean
.NOTPARALLEL:
.DELETE_ON_ERROR:

all: configure
	$(compile) all

# The default model is fetched only if ARGS names none.
run: all tools
	$(BUILD)/reprise serve $(if $(filter -m --model -hf -hfr --hf-repo -mu --model-url -h --help,$(ARGS)),,-m "$$($(PYTHON) -m tools.get_model --build $(BUILD))") $(ARGS)

# SUDO=sudo copies as root, and still builds as you.
install: all
	$(SUDO) $(VENV)/bin/cmake --install $(BUILD) --strip --prefix $(PREFIX)

package: all
	$(VENV)/bin/cpack --config $(BUILD)/CPackConfig.cmake

test: all tools $(VENV)/dev-installed $(VENV)/router-installed unit-tests
	REPRISE_BUILD=$(BUILD) $(PYTHON) -m pytest $(PYTEST_ARGS)

unit-tests: configure $(TEST_MODELS) $(MODELS)/architectures
	$(compile) reprise-tests
	$(BUILD)/reprise-tests --gtest_brief=1 $(GTEST_ARGS)

lint: configure $(VENV)/dev-installed
	$(VENV)/bin/clang-format --dry-run --Werror $(SOURCES)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(DENO) lint --quiet
	$(DENO) fmt --quiet --check
	shellcheck $(SCRIPTS)
	printf '%s\n' $(filter %.cpp,$(SOURCES)) | xargs -P $(JOBS) -n 1 $(VENV)/bin/clang-tidy --quiet -p $(BUILD)

format: $(VENV)/dev-installed
	$(VENV)/bin/clang-format -i $(SOURCES)
	$(VENV)/bin/ruff format
	$(DENO) fmt --quiet

sanitize: $(TEST_MODELS) $(MODELS)/architectures
	$(MAKE) unit-tests BUILD=build-asan CMAKE_FLAGS=-DREPRISE_SANITIZE=address,undefined
	$(MAKE) unit-tests BUILD=build-tsan CMAKE_FLAGS=-DREPRISE_SANITIZE=thread

# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
test-neon: configure
	$(VENV)/bin/cmake -S tests/neon -B build-neon -G Ninja
	$(VENV)/bin/cmake --build build-neon -j $(JOBS)
	qemu-aarch64 -L /usr/aarch64-linux-gnu build-neon/kernel-tests --gtest_brief=1

# Needs npm, and Linux's user namespaces.
test-agents: all $(MODELS)/qwen35-tiny.gguf
	$(PYTHON) -m tools.agents --build $(BUILD) $(ARGS)

test-upstream: all peer $(VENV)/dev-installed $(MODELS)/qwen35-tiny.gguf
	$(PYTHON) -m pip install --quiet filelock requests wget
	$(PYTHON) -m tools.upstream_tests --build $(BUILD) $(ARGS)

# PEER may name other builds of llama-bench, such as ik_llama.cpp's.
bench: all tools peer $(BENCH_MODELS)
	$(PYTHON) -m tools.bench --build $(BUILD) $(foreach peer,$(PEER),--peer $(peer)) $(ARGS) $(BENCH_MODELS)

bench-interfaces: all peer $(MODELS)/qwen35-tiny.gguf $(MODELS)/bert-tiny.gguf
	$(PYTHON) -m tools.bench_interfaces --build $(BUILD) $(ARGS)

# Stock llama.cpp, built for this machine as its users would build it.
peer: configure
	$(VENV)/bin/cmake -S $(LLAMA) -B build/peer -G Ninja -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF -DLLAMA_USE_PREBUILT_UI=OFF
	$(VENV)/bin/cmake --build build/peer -j $(JOBS) --target llama-bench llama-completion llama-server llama-perplexity

tools: configure
	$(compile) llama-quantize reprise-bench reprise-perplexity

configure: $(VENV)/installed $(LLAMA)/CMakeLists.txt .deps/highway/LICENSE
	$(VENV)/bin/cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING $(CMAKE_FLAGS)

$(MODELS)/%.gguf: tools/make_model.py tools/random_gguf.py | tools
	$(PYTHON) -m tools.make_model $* --llama-src $(LLAMA) --quantize Q4_K_M --build $(BUILD) -o $@

$(MODELS)/%.mmproj: tools/make_projector.py tools/random_gguf.py $(VENV)/installed
	mkdir -p $(MODELS)
	$(PYTHON) -m tools.make_projector $* -o $@

$(MODELS)/architectures: | configure
	$(compile) test-llama-archs
	mkdir -p $@.partial
	$(BUILD)/test-llama-archs -o $@.partial >/dev/null 2>&1
	mv $@.partial $@

$(VENV)/installed: requirements.txt scripts/system-packages
	scripts/system-packages
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet -r requirements.txt
	touch $@

$(VENV)/dev-installed: requirements-dev.txt $(VENV)/installed
	scripts/system-packages --for-tests
	$(PYTHON) -m pip install --quiet -r requirements-dev.txt
	touch $@

$(VENV)/router-installed: packaging/requirements-router.txt $(VENV)/installed
	$(PYTHON) -m pip install --quiet -r $<
	touch $@

$(LLAMA)/CMakeLists.txt:
	scripts/fetch-source llama.cpp $(LLAMA)

.deps/highway/LICENSE:
	scripts/fetch-source highway .deps/highway

clean:
	rm -rf build build-*
