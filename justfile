# List the tasks
default:
    @just --list --unsorted

# Watch the controllers repair a real, local cluster
demo *flags:
    cargo run -- demo {{flags}}

# Run the tests, or those whose names contain the filter
test *filter:
    cargo test --workspace {{filter}}

# Run the runtime's tests on the oldest and the newest Kubernetes; needs Go and micromamba
test-versions *filter:
    tools/test-kubernetes oldest {{filter}}
    tools/test-kubernetes newest {{filter}}

# Format the code
fmt:
    cargo fmt --all

# Check the format, and run clippy
lint:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets --locked -- -D warnings

# Check the inspector's page, and drive it in Chromium
web:
    cargo build
    .ci/web

# Record the changes to the public API
api:
    .ci/api --record

# Run all that CI runs
ci:
    .ci/run

# Build and verify the crates' packages
package:
    cargo package --workspace --locked

# Install the last commit from its packages and from a git URL, and check each binary. Try --debug
check-install *flags:
    tools/check-install {{flags}}

# Simulate whole managers under faults, with new seeds for some minutes
soak minutes="30":
    FLEETWATCH_MINUTES={{minutes}} cargo test --workspace --test runtime the_guarantees_hold -- --nocapture
    FLEETWATCH_SEEDS=20000 cargo test --workspace --lib no_lease_has_two_holders

# Check that the simulation catches flaws that are planted in a copy of the library
plant-flaws:
    tools/plant-flaws

# Measure fleetwatch beside its peers; needs Linux and Go. Try --short, or --help
bench *flags:
    bench/run {{flags}}

# Check the benchmark's format, and run clippy and go vet on it
bench-lint:
    cd bench && cargo fmt --check && cargo clippy --workspace --all-targets -- -D warnings
    cd bench/controller-runtime && test -z "$(gofmt -l .)" && go vet ./...

# Compare the in-memory API server with a real one, request by request
differential requests="100000":
    FLEETWATCH_REQUESTS={{requests}} cargo test --workspace --test fake differential -- --nocapture
