# Each target installs what it needs. CONTRIBUTING.md describes them.

# Static programs run in any image. One setting for all builds also lets them share Go's cache.
export CGO_ENABLED := 0

ARCH := $(shell go env GOARCH)
TEST_TOOLS := busybox dash python3 mongod chromium pdftotext npm docker-compose goreleaser
SOAK := 30m
WITH_TOOLS := . scripts/env.sh &&

.PHONY: run build engine image test test-tools unit e2e lint bench soak clean
.NOTPARALLEL:

run: image
	$(WITH_TOOLS) exec bin/toolserver up $(ARGS)

build:
	@[ -x bin/toolserver ] || echo "Compiling. The first time takes a few minutes."
	go build -o bin/toolserver ./cmd/toolserver
	GOOS=linux go build -ldflags='-s -w' -o bin/toolserver-node-linux-$(ARCH) ./cmd/toolserver-node

engine:
	@$(WITH_TOOLS) scripts/engine.sh

image: engine build
	$(WITH_TOOLS) bin/toolserver image build --if-needed

test: unit e2e

test-tools: image
	scripts/tools.sh $(TEST_TOOLS)
	scripts/npm.sh

# The race detector needs cgo.
unit: test-tools
	$(WITH_TOOLS) CGO_ENABLED=1 go test -race -timeout 20m $(ARGS) ./...

e2e: test-tools
	$(WITH_TOOLS) cd e2e && go test -count=1 -p 1 -timeout 50m $(ARGS) ./...

lint:
	scripts/lint.sh

bench: test-tools
	$(WITH_TOOLS) cd e2e && go run ./bench $(ARGS)

soak: test-tools
	$(WITH_TOOLS) cd e2e && TOOLSERVER_SOAK=$(SOAK) go test -count=1 -timeout 0 -v -run TestFaults $(ARGS) .

clean:
	rm -rf bin dist internal/nodebinary/embedded
