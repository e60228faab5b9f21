# `make test` is all that CI runs. To test on another server:
#   make test TIERCACHE_REDIS_SERVER=/path/to/valkey-server

GOLANGCI_VERSION := v2.15.0
GOLANGCI := .tools/$(GOLANGCI_VERSION)/golangci-lint

# bench/peers is a module of its own, which keeps other caches out of go.mod.
MODULES := . $(patsubst %/go.mod,%,$(wildcard bench/peers/go.mod))
in_each_module = @set -e; for module in $(MODULES); do (set -x; cd $$module; $(1)); done

.PHONY: test lint programs
.NOTPARALLEL:

test: export TIERCACHE_REQUIRE_REDIS := 1
test: export TIERCACHE_REQUIRE_BROWSER := 1
test: programs lint
	$(call in_each_module,go test -race ./...)
	go test ./l1 # again, for the tests of admission, which the race detector defeats

lint: $(GOLANGCI)
	$(call in_each_module,"$(CURDIR)/$(GOLANGCI)" run --allow-parallel-runners ./...)
	$(call in_each_module,go vet ./...)

programs:
	@sh .ci/install-programs

$(GOLANGCI):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
