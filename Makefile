# docs/internals/contributing.md describes these targets; `make help` lists them.

VERSION ?= dev
# Where `make dist` says, in the Krew manifest, that the plugin's archives are.
RELEASE_URL ?= https://example.com/lull/v$(RELEASE)
RELEASE = $(if $(filter dev,$(VERSION)),0.0.0-dev,$(VERSION:v%=%))
ARCHES ?= amd64 arm64
SYSTEMS ?= linux darwin windows
# The seed of the property tests. 0 draws a new one.
SEED ?= 1
# The numbers of workloads that bench-large measures.
SIZES ?= 100,1000,10000
# The oldest commit whose stored state and sidecars must keep working. test-slow upgrades from it, and .ci/run from the last release.
FIRST_RELEASE := 99268b2
TAGS := e2e,bench,soak
CONTROLLER_GEN := go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0
lab := test/lab/lab
bin = $(shell $(lab) bin)
# BUILD=0 reuses the images and the plugin that are in dist/.
built := $(if $(filter 0,$(BUILD)),,image app-image plugin)
# `make vet` does the vetting, and debug information would only slow the compiler down.
# The simulation takes minutes under the race detector.
race_test := CGO_ENABLED=1 go test -race -vet=off -timeout=20m -gcflags=all=-dwarf=false

# The same flags everywhere, so that vet, lint, the image and the end-to-end tests share one build cache.
export CGO_ENABLED := 0
export GOFLAGS := -buildvcs=false -trimpath

.PHONY: help image app-image plugin certmanager dist generate check-generated vet lint vulncheck verify unit test test-slow simulation e2e e2e-all e2e-long install down demo demo-prerequisites bench bench-large soak soak-short soak-cycles clean
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

image: ## Write dist/lull-image.tar, the image lull.local/lull:dev
	go run ./hack/pack -version $(VERSION) image

app-image:
	go run ./hack/pack app-image

plugin: ## Build dist/kubectl-lull
	go build -ldflags '-s -w -X lull.dev/lull/internal/version.Version=$(VERSION)' -o dist/ ./cmd/kubectl-lull

certmanager:
	test/certmanager/build.sh

dist: ## Build the release VERSION=1.2.3 in dist/release; REGISTRY=host/path pushes it, and COSIGN_KEY=file signs it
	VERSION='$(RELEASE)' RELEASE_URL='$(RELEASE_URL)' ARCHES='$(ARCHES)' SYSTEMS='$(SYSTEMS)' hack/release.sh

generate: ## Refresh the deep-copy code and the CRDs from api/
	$(CONTROLLER_GEN) object crd paths=./api/v1alpha1 output:crd:dir=charts/lull/files/crds

check-generated:
	@fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && \
	$(CONTROLLER_GEN) object crd paths=./api/v1alpha1 output:crd:dir=$$fresh/crds output:object:dir=$$fresh && \
	diff -r $$fresh/crds charts/lull/files/crds && diff $$fresh/zz_generated.deepcopy.go api/v1alpha1/zz_generated.deepcopy.go || \
	{ echo 'generated files are stale: run make generate' >&2; exit 1; }

vet:
	go vet -tags $(TAGS) ./...

lint: ## Run golangci-lint on all code
	@$(lab) fetch lint
	$(bin)/golangci-lint run ./...

vulncheck: ## Look for known vulnerabilities that the code can reach; it asks Go's public database
	go run golang.org/x/vuln/cmd/govulncheck@v1.8.0 ./...

unit: ## Run the unit tests with the race detector
	@command -v helm >/dev/null || $(lab) fetch clients
	PATH="$$PATH:$(bin)" RAPID_SEED=$(SEED) $(race_test) ./...

verify: check-generated vet lint unit ## Every check that needs no cluster

test: ## Run the unit tests, then the end-to-end tests
	@hack/prerequisites.sh go gcc git $$(command -v helm >/dev/null || echo micromamba)
	@if $(lab) check; then $(lab) fetch e2e; fi
	$(MAKE) unit
	@if $(lab) check; then $(MAKE) e2e-all; else \
		printf '\n%s\n%s\n%s\n\n' '################################################################' \
			'## THE END-TO-END TESTS DID NOT RUN: the lab cannot run here. ##' \
			'################################################################' >&2; \
		test -z "$$CI"; \
	fi

# It takes hours, so one part that fails does not cost the results of the others.
test-slow: $(built) ## Run all that is too slow for CI: the longest end-to-end tests, every fault, the benchmarks and a long simulation
	$(MAKE) --keep-going BUILD=0 e2e-long soak bench-large bench soak-cycles simulation

e2e-long:
	$(MAKE) e2e-all LONG=1 FROM=$(FIRST_RELEASE)

soak-cycles:
	$(MAKE) soak RUN=Cycles

simulation:
	go test ./controller/internal/sleep -run=Simulation -histories=500 -timeout=1h

install: $(built) ## Start the lab LAB=name if need be, and install Lull from the work tree
	$(lab) up
	hack/install.sh

e2e: install $(if $(built),certmanager) ## Install, then run the end-to-end tests RUN=regexp in the lab LAB=name, which stays up
	$(lab) fetch e2e
	go test -tags e2e -exec '$(CURDIR)/$(lab) in' ./test/e2e -count=1 -v -timeout=40m -parallel=$(or $(PARALLEL),8) -run='$(value RUN)'

e2e-all: $(built) $(if $(LONG),certmanager) ## Run the end-to-end tests in fresh labs side by side; LONG=1 adds the slowest
	hack/e2e-all.sh

down: ## Remove the lab LAB=name
	$(lab) down

demo: $(if $(CONTEXT),,demo-prerequisites $(filter image,$(built))) ## Watch an environment sleep and wake, in a lab or with CONTEXT=name IMAGE=ref
	test/demo/demo.sh

demo-prerequisites:
	@hack/prerequisites.sh go
	@$(lab) check && $(lab) fetch

bench: $(built) ## Measure Lull beside its baselines, in a fresh lab
	$(lab) fetch bench databases apps
	hack/download-modules.sh $(FIRST_RELEASE)
	$(if $(value RUN),,go test -run=NONE -bench='Estimates|Sync10000|Replay' -benchtime=1x ./sidecar ./controller/internal/...)
	hack/in-fresh-lab.sh bench -run='$(value RUN)' -released=$(FIRST_RELEASE) $(ARGS)

bench-large: $(built) ## Measure the controller with SIZES=100,1000,10000 workloads, nine in ten asleep, in a fresh lab
	hack/in-fresh-lab.sh bench -run=MostlyAsleep -sizes=$(SIZES) -runs=11 -window=30s $(ARGS)

soak: $(built) ## Count every request while faults are injected, in a fresh lab of three nodes; RUN=Cycles counts 1,000 sleeps
	NODES=$(or $(NODES),3) hack/in-fresh-lab.sh soak -run='$(or $(value RUN),Soak)' $(ARGS)

soak-short: ## The same for a few faults on one node, as CI runs it
	$(MAKE) soak NODES=1 ARGS="-workloads=4 -aftermath=5s -faults='marked|scaled up|holders|evicted|proxy restarted|deleted'"

clean: ## Remove dist/
	rm -rf dist
