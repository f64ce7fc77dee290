PYTHON ?= python3
JOBS ?= 2
DEMO := .venv-demo
DEV := .venv
# optimum-onnx needs transformers 4 and the other tests use 5, so it gets a folder of its own.
OPTIMUM := $(DEV)/optimum

BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)

# llama.cpp's GPU backends: auto, cpu for none, or some of cuda,metal,vulkan.
FLAVOUR ?= auto
ENGINE := tools/engine/build.py tools/engine/trim.cmake $(wildcard tools/engine/float32/*) \
	$(wildcard tools/engine/patches/*)
FREEZER := build/venv-$(FLAVOUR)
# Only what docs/gpu-kit.md asks of a machine.
BARE := build/venv-bare

.PHONY: demo test test-fast lint reference binary check-binary check-install gpu-kit check-gpu-kit clean

demo: $(DEMO)/installed
	$(DEMO)/$(BIN)/rmtui demo

# The tests start hundreds of processes, each of which would compile the source again.
PYTEST = PYTHONDONTWRITEBYTECODE= RMTUI_THREADS=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	$(DEV)/$(BIN)/pytest -p shortcuts -n $(JOBS) --dist loadfile --no-loadscope-reorder

# Some of every package's tests. None needs a download, a GPU or transformers.
FAST := analysis data pages test_api.py test_docs.py test_identity.py \
	cli/test_arguments.py cli/test_help.py cli/test_results.py \
	experiments/policies/test_bon.py exporters/test_export.py \
	kernels/test_devices.py kernels/test_sampling.py kernels/test_schedule.py \
	models/test_demo.py models/verify/test_figures.py released/test_released_store.py \
	reports/test_report.py runs/test_run.py scorers/test_contract.py scorers/test_written.py \
	store/test_store.py training/test_train.py tui/test_leaderboard.py tui/test_sql.py

test: lint $(OPTIMUM)/installed
	RMTUI_TEST_OPTIMUM=$(abspath $(OPTIMUM)) $(PYTEST) $(PYTEST_ARGS)

test-fast: $(DEV)/installed
	HF_HUB_OFFLINE=1 RMTUI_TEST_OPTIMUM= RMTUI_REFERENCE_DATA= \
		$(PYTEST) $(addprefix tests/,$(FAST)) $(PYTEST_ARGS)

lint: $(DEV)/installed
	$(DEV)/$(BIN)/ruff check .
	$(DEV)/$(BIN)/ruff format --check .
	$(DEV)/$(BIN)/mypy
	$(DEV)/$(BIN)/lint-imports

reference: $(DEV)/installed
	$(DEV)/$(BIN)/python tools/reference.py

binary: $(FREEZER)/installed
	rm -rf build/lib dist/rmtui dist/rmtui-folder
	$(FREEZER)/$(BIN)/pip install --quiet --force-reinstall --no-deps .
	$(FREEZER)/$(BIN)/pyinstaller --log-level WARN --workpath build/pyinstaller-$(FLAVOUR) \
		tools/binary/rmtui.spec

check-binary: binary $(DEV)/installed
	$(DEV)/$(BIN)/pytest tools/binary/check.py

check-install: $(DEV)/installed
	$(DEV)/$(BIN)/pytest tools/check_install.py

gpu-kit:
	$(PYTHON) tools/gpu_kit/pack.py $(KIT_PYTHON)

# Outside the checkout, so that the kit finds nothing but what it carries.
check-gpu-kit: gpu-kit $(BARE)/installed
	kit=$$(mktemp -d) && trap 'rm -rf "$$kit"' EXIT && \
		tar xf dist/rmtui-gpu-kit.tar -C "$$kit" --strip-components=1 && \
		PYTHONPATH= RMTUI_BUILD_CACHE="$${RMTUI_BUILD_CACHE:-$$HOME/.cache/rmtui-build}" \
		RMTUI_THREADS=1 OMP_NUM_THREADS=1 \
		$(BARE)/bin/python "$$kit/check.py" --device vulkan --size tiny --seconds 3600

$(BARE)/installed: Makefile
	$(PYTHON) -m venv --clear $(BARE)
	$(BARE)/bin/pip install --quiet --no-compile torch==2.13.0 "transformers==5.27.*" \
		onnx onnxruntime pillow scipy
	touch $@

# ONNX Runtime's CPU build takes the place of the one with CUDA libraries.
$(FREEZER)/installed: pyproject.toml $(ENGINE)
	$(PYTHON) -m venv $(FREEZER)
	$(FREEZER)/$(BIN)/python tools/engine/build.py $(FLAVOUR) --portable
	$(FREEZER)/$(BIN)/pip install --quiet --no-compile ".[binary]"
	$(FREEZER)/$(BIN)/pip uninstall --quiet --yes onnxruntime-gpu onnxruntime
	$(FREEZER)/$(BIN)/pip install --quiet --no-compile onnxruntime
	touch $@

$(DEMO)/installed: pyproject.toml $(ENGINE)
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/$(BIN)/python tools/engine/build.py $(FLAVOUR)
	$(DEMO)/$(BIN)/pip install --quiet --editable .
	touch $@

$(DEV)/installed: pyproject.toml $(ENGINE)
	$(PYTHON) -m venv $(DEV)
	$(DEV)/$(BIN)/python tools/engine/build.py $(FLAVOUR)
	$(DEV)/$(BIN)/pip install --quiet torch==2.13.0 --editable ".[dev]"
	touch $@

$(OPTIMUM)/installed: $(DEV)/installed
	$(DEV)/$(BIN)/pip install --quiet --upgrade --no-deps --target $(OPTIMUM) optimum-onnx==0.1.0 \
		"optimum==2.1.*" "transformers==4.57.*" "huggingface_hub<1" "tokenizers==0.22.*" onnx-ir
	touch $@

clean:
	rm -rf $(DEMO) $(DEV) build dist *.egg-info
