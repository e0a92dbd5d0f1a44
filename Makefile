PYTHON ?= python$(file <.python-version)
BIN := .venv/bin
PEERS := .venv-peers/bin

.PHONY: demo test test-slow test-long lint peers parity bench

demo: .venv/installed
	$(BIN)/vocoder demo

# Runs the tests of marker $(1). Those in $(2) only compute, so they take the core that the others leave idle.
define side-by-side
nice $(BIN)/pytest -m $(1) -p no:cacheprovider $(2) > .venv/computing.log 2>&1 & \
$(BIN)/pytest -m $(1) $(addprefix --ignore=,$(2)); status=$$?; \
wait $$! || status=1; cat .venv/computing.log; exit $$status
endef

# torch's threads spin as they wait for each other, which beside other work takes several times as long as one thread.
test test-slow test-long: export OMP_NUM_THREADS = 1

test: .venv/installed
	$(call side-by-side,"not slow",$(addprefix tests/,audio corpora evaluation inference mels model_io models prepare release))

test-slow: .venv/installed
	$(call side-by-side,"slow and not long",$(addprefix tests/,evaluation mels models prepare release/test_export.py training/test_gan.py training/test_real_speech.py))

test-long: .venv/installed
	$(call side-by-side,long,$(addprefix tests/,mels prepare release training))

# uv resolves all the extras in seconds, where pip can search for over ten minutes.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/python -m uv pip install --quiet --compile-bytecode --editable ".[dev]"
	touch $@

# Links in vocoderlib/ lead mypy and import-linter to flows/, tasks/ and deployments/.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p vocoderlib
	$(BIN)/lint-imports --no-cache

# NeMo pins an older torch and Lightning, so the peers get an environment of their own.
peers: .venv-peers/installed

.venv-peers/installed: $(wildcard benchmarks/peers*.txt)
	$(PYTHON) -m venv .venv-peers
	$(PEERS)/pip install --quiet uv
	$(PEERS)/python -m uv pip install --quiet --compile-bytecode -r benchmarks/peers.txt --excludes benchmarks/peers-left-out.txt
	$(PEERS)/python -m uv pip install --quiet --compile-bytecode --no-deps -r benchmarks/peers-without-dependencies.txt --editable .
	# The one's setup.py imports pip, and the other would be built with a NumPy that is too old for this Python.
	$(PEERS)/python -m uv pip install --quiet --no-deps --no-build-isolation parallel-wavegan==0.6.1 matcha-tts==0.0.7.2
	touch $@

parity: peers
	$(PEERS)/pytest tests/parity -W ignore

bench: .venv/installed peers
	$(BIN)/python benchmarks/data.py --peers $(PEERS)/python
	$(PEERS)/python benchmarks/steps.py
	$(BIN)/python benchmarks/inference.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/curation.py
	$(BIN)/python benchmarks/mels.py
