.PHONY: test lint bench

test: lint
	cargo test --locked

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

bench:
	cargo bench --locked --bench commit
