PYTHON ?= python$(shell cat .python-version)
BOARD_PYTHON ?= python3.11
WEIGHTS = runtime/edgedenoise_runtime/weights

.PHONY: demo test lint bundle

demo: .venv-demo/ready
	.venv-demo/bin/edgedenoise demo

test: lint .venv-demo/ready .venv-board/ready
	.venv/bin/pytest -n 2 --dist worksteal

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# make bundle NAME=edge RUN=runs/edge
bundle: .venv/ready
	cp $(RUN)/model.safetensors $(WEIGHTS)/$(NAME).safetensors
	$(if $(filter scunet-teacher thunder,$(NAME)),,.venv/bin/edgedenoise export $(NAME) --int8 -o $(WEIGHTS)/$(NAME).onnx)

.venv/ready: pyproject.toml .python-version
	$(PYTHON) -m venv --clear .venv
	.venv/bin/pip install -q -e ".[dev]"
	touch $@

# The plain install, without torch.
.venv-demo/ready: pyproject.toml .python-version
	$(PYTHON) -m venv --clear .venv-demo
	.venv-demo/bin/pip install -q -e .
	touch $@

# What a board ships. tflite-runtime exists only for Linux with Python 3.11; elsewhere its test is skipped.
.venv-board/ready: | .venv/ready
	if [ "$$(uname)" = Linux ] && $(BOARD_PYTHON) -m venv --clear --without-pip .venv-board; then \
	.venv/bin/pip --python .venv-board install -q "numpy==1.26.*" "opencv-python-headless==4.10.*" tflite-runtime==2.14.0 \
	&& touch $@; fi
