//! The pages of the manual whose Rust is quoted from files that are built or tested. The others are doctests.

fn rust_blocks(page: &str) -> Vec<&str> {
    page.split("```rust\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .collect()
}

#[test]
fn the_tutorial_is_the_whole_example_and_its_test() {
    let blocks = rust_blocks(include_str!("../../../../../docs/tutorial.md"));
    let [program @ .., _imports, test] = &blocks[..] else {
        panic!("too few blocks: {blocks:?}")
    };
    let (_header, example) = include_str!("../../../examples/app_operator.rs")
        .split_once("\n\n")
        .unwrap();
    // The examples share a package, so their RBAC files have other names.
    assert_eq!(
        program
            .join("\n")
            .replace("../rbac.yaml", "rbac/app_operator.yaml"),
        example
    );
    assert!(
        include_str!("app_operator.rs")
            .contains(&test.replace("rbac.yaml", "examples/rbac/app_operator.yaml")),
        "not among the tests:\n{test}"
    );
}

#[test]
fn the_migration_guide_quotes_the_benchmark_and_the_tested_recipe() {
    let blocks = rust_blocks(include_str!("../../../../../docs/migrating.md"));
    let sources = [
        include_str!("../../../../../bench/fleetwatch/src/operator.rs"),
        include_str!("../take_over.rs"),
    ];
    assert_eq!(blocks.len(), sources.len());
    for (block, source) in blocks.iter().zip(sources) {
        assert!(source.contains(block), "not in its source:\n{block}");
    }
}

#[test]
fn the_page_on_webhooks_quotes_its_example_and_that_ones_test() {
    let sources = [
        include_str!("../../../examples/database_operator.rs"),
        include_str!("database_operator.rs"),
    ];
    let page = include_str!("../../../../../docs/webhooks.md").replace("```rust,ignore", "```rust");
    let blocks = rust_blocks(&page);
    assert!(!blocks.is_empty());
    for block in blocks {
        assert!(
            sources.iter().any(|source| source.contains(block)),
            "not in its source:\n{block}"
        );
    }
}
