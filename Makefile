# The everyday commands, over CMake and scripts/. docs/building.md describes them.
BUILD ?= build
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
# Name another interpreter to use its packages as they are, with nothing installed.
PYTHON ?= .venv/bin/python
export CMAKE_GENERATOR ?= Ninja
export STOKER_BUILD = $(abspath $(BUILD))

group = $(if $(filter .venv/%,$(PYTHON)),.venv/$(1).group)

.PHONY: all configure install wheel test test-install fuzz demo bench lint clean
.NOTPARALLEL:

all: configure
	@cmake --build $(BUILD) --target command

configure:
	@scripts/prerequisites.sh
	@cmake -B $(BUILD) --log-level=NOTICE $(CMAKE_FLAGS)

# CMake reads DESTDIR from the environment, where make puts it. As root, the loader's cache learns of the library.
install: all
	@cmake --install $(BUILD) --prefix "$(PREFIX)"
	@if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig; fi

wheel:
	@scripts/prerequisites.sh
	@python3 -m pip wheel --quiet --no-deps --wheel-dir dist .
	@ls dist/*.whl

test-install: configure $(call group,test)
	@cmake --build $(BUILD)
	@$(PYTHON) -m pytest tests/installing.py $(ARGS)

test: configure $(call group,test)
	@cmake --build $(BUILD)
	@scripts/test.sh $(PYTHON) $(ARGS)

fuzz: $(call group,test)
	@scripts/fuzz.sh $(PYTHON) $(ARGS)

demo: all $(call group,demo)
	@scripts/demo.sh $(PYTHON)

bench: all $(call group,bench)
	@$(PYTHON) -m bench $(ARGS)

lint: configure $(call group,lint)
	@scripts/lint.sh $(PYTHON)

clean:
	rm -rf $(BUILD)

.venv/%.group: pyproject.toml
	@scripts/venv.sh $*
	@touch $@
