PYTHON ?= python3
BIN := .venv/bin
KUBERNETES ?= 1.34
TOOLS := .tools/kubernetes-$(KUBERNETES)
# Tests find the control plane through KUBEBUILDER_ASSETS; one that is set already is used as it is.
ifeq ($(KUBEBUILDER_ASSETS),)
export KUBEBUILDER_ASSETS := $(abspath $(TOOLS))/bin
NEEDS_TOOLS := $(TOOLS)/bin/prometheus
endif

.PHONY: demo test lint e2e trials soak differential drains benchmark manifests proto lock tools

demo: .venv/.runtime
	@$(BIN)/descheduler --policy-config-file examples/policy.yaml --snapshot examples/cluster.json

# The tests on a control plane mostly wait, so three workers fit on two cores. They go first, in the order of the
# folders, and the short files of tests/unit then even the workers out.
test: .venv/.development tools
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

e2e: .venv/.development tools
	$(BIN)/python -m tests.e2e $(ARGS)

trials: .venv/.development tools
	TRIALS=1 $(BIN)/pytest -m trial --timeout 900 tests/cluster

soak: .venv/.development tools
	SOAK_CYCLES=100 $(BIN)/pytest -s --timeout 3600 tests/cluster/test_soak.py

differential: .venv/.development tools
	DIFFERENTIAL_CLUSTERS=125 $(BIN)/pytest -s --timeout 3600 tests/cluster/test_*differential.py

drains: .venv/.development tools
	DRAIN_CLUSTERS=$${DRAIN_CLUSTERS:-60} $(BIN)/pytest -s --timeout 7200 tests/cluster/test_drains.py

benchmark: .venv/.development tools
	$(BIN)/python -m benchmarks $(ARGS)

manifests: .venv/.runtime tools
	$(BIN)/python deploy/render.py $(KUBEBUILDER_ASSETS)/helm

proto: .venv/.development
	$(BIN)/python -m grpc_tools.protoc -I descheduler/decoding --descriptor_set_out=descheduler/decoding/pods.binpb pods.proto

lock: .venv/.development
	$(BIN)/uv pip compile -q --universal --generate-hashes --no-header --python-version 3.11 pyproject.toml -o requirements.lock
	$(BIN)/uv pip compile -q --universal --generate-hashes --no-header --python-version 3.11 pyproject.toml \
		--all-extras --group dev -c requirements.lock -o requirements-dev.lock

tools: $(NEEDS_TOOLS)

$(TOOLS)/bin/prometheus:
	@if command -v micromamba >/dev/null; then \
		micromamba create -q -y -p $(abspath $(TOOLS)) -c conda-forge "kubernetes-server=$(KUBERNETES)" \
			"kubernetes-client=$(KUBERNETES)" kubernetes-helm etcd prometheus; \
	else echo "micromamba is not installed, so the tests that need a control plane will be skipped"; fi

.venv/.runtime: requirements.lock pyproject.toml
	@echo "Installing into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install -q --disable-pip-version-check --require-hashes -r requirements.lock
	@$(BIN)/python -m pip install -q --disable-pip-version-check --no-deps -e .
	@$(BIN)/python -m compileall -q descheduler strategies
	@touch $@

.venv/.development: requirements-dev.lock .venv/.runtime
	$(BIN)/python -m pip install -q --disable-pip-version-check --require-hashes -r requirements-dev.lock
	@touch $@
