# `make test` is all that CI runs. To test on another server:
#   make test TIERCACHE_REDIS_SERVER=/path/to/valkey-server

GOLANGCI_VERSION := v2.15.0
GOLANGCI := .tools/$(GOLANGCI_VERSION)/golangci-lint

# The library's module runs outside the workspace, whose other modules would raise the versions that it requires.
in_each_module = @set -ex; GOWORK=off $(1) ./...; $(1) ./admin/browsertest/... ./bench/...

.PHONY: test lint requirements programs
.NOTPARALLEL:

test: export TIERCACHE_REQUIRE_REDIS := 1
test: export TIERCACHE_REQUIRE_POSTGRES := 1
test: export TIERCACHE_REQUIRE_BROWSER := 1
test: programs lint requirements
	$(call in_each_module,go test -race)
	GOWORK=off go test ./l1 # again, for the tests of admission, which the race detector defeats
	go test ./bench # and for the count of allocations

lint: $(GOLANGCI)
	$(call in_each_module,$(GOLANGCI) run --allow-parallel-runners)
	$(call in_each_module,go vet)

requirements:
	sh .ci/check-requirements

programs:
	@sh .ci/install-programs

$(GOLANGCI):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
