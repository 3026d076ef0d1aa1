PYTHON ?= python3
BIN := .venv/bin
KUBERNETES ?= 1.34
TOOLS := .tools/kubernetes-$(KUBERNETES)
ACTIONLINT := .tools/actionlint/bin/actionlint
CHROMIUM ?= chromium
DEMO := --policy-config-file examples/policy.yaml --snapshot examples/cluster.json
# Tests find the control plane through KUBEBUILDER_ASSETS; one that is set already is used as it is.
ifeq ($(KUBEBUILDER_ASSETS),)
export KUBEBUILDER_ASSETS := $(abspath $(TOOLS))/bin
NEEDS_TOOLS := $(TOOLS)/bin/prometheus
endif

.PHONY: demo test lint e2e trials soak differential drains benchmark release picture manifests proto lock tools

demo: .venv/.runtime
	@$(BIN)/descheduler $(DEMO)

# The tests on a control plane mostly wait, so three workers fit on two cores. They go first, in the order of the
# folders, and the short files of tests/unit then even the workers out.
test: .venv/.development tools
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/.development $(ACTIONLINT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@if [ -x $(ACTIONLINT) ]; then PATH="$(abspath $(dir $(ACTIONLINT))):$$PATH" actionlint .github/workflows/*.yaml; fi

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

# IMAGE is the repository that the chart and the manifests name. TAG, if it is set, must be the version's.
release: .venv/.development $(if $(shell command -v helm),,tools)
	@PATH="$$PATH:$(KUBEBUILDER_ASSETS)" $(BIN)/python -m deploy.release --image="$$IMAGE" --tag="$$TAG"

# The README's picture. Chromium does not start as root with its sandbox.
picture: .venv/.runtime
	@work=$$(mktemp -d) && trap 'rm -r "$$work"' EXIT && $(BIN)/descheduler $(DEMO) --output html > "$$work/plan.html" && \
		$(CHROMIUM) --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
		--disable-component-update --disable-sync --hide-scrollbars --log-level=3 $$([ $$(id -u) != 0 ] || echo --no-sandbox) \
		--user-data-dir="$$work/profile" --window-size=1200,1205 --screenshot=docs/report.png "file://$$work/plan.html"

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

$(ACTIONLINT):
	@if command -v micromamba >/dev/null; then \
		micromamba create -q -y -p $(abspath .tools/actionlint) -c conda-forge actionlint shellcheck; \
	else echo "micromamba is not installed, so the workflow will not be checked"; fi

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
