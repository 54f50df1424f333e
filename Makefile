# The everyday commands, over CMake and scripts/. docs/building.md describes them.
BUILD ?= build
CMAKE_FLAGS ?=
# Name another interpreter to use its packages as they are, with nothing installed.
PYTHON ?= .venv/bin/python
export CMAKE_GENERATOR ?= Ninja
export STOKER_BUILD = $(abspath $(BUILD))

group = $(if $(filter .venv/%,$(PYTHON)),.venv/$(1).group)

.PHONY: all configure test demo bench lint clean
.NOTPARALLEL:

all: configure
	@cmake --build $(BUILD) --target command

configure:
	@scripts/prerequisites.sh
	@cmake -B $(BUILD) --log-level=NOTICE $(CMAKE_FLAGS)

test: configure $(call group,test)
	@cmake --build $(BUILD)
	@scripts/test.sh $(PYTHON) $(ARGS)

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
