PYTHON ?= python3
BIN := .venv/bin
STAGES := conversion graphs kernels loihi_runtime reporting sim training

.PHONY: install demo test lint

install: .venv/installed

# Lava 0.10.0 declares Python 3.10 only, and pins old libraries that it runs well without.
# NeuroBench and TGB, for one test each, would bring libraries that they do not use there.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	$(BIN)/python -m pip install --quiet --no-deps --ignore-requires-python lava-nc==0.10.0
	$(BIN)/python -m pip install --quiet --no-deps neurobench==2.3.0 py-tgb==2.3.0
	touch $@

demo: install
	$(BIN)/spikeloom demo --out runs/demo --overwrite

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# mypy does not follow the mapping of the stages into the package, so it gets a tree of links.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typing && mkdir -p build/typing/spikeloom
	for entry in spikeloom/* $(STAGES); do ln -s ../../../$$entry build/typing/spikeloom/; done
	cd build/typing && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p spikeloom
