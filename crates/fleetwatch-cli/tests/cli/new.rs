//! `fleetwatch new`. `.ci/new-project` builds and runs what it writes.

use std::{fs, path::Path};

use crate::{process::fleetwatch, usage::stdout};

async fn new(folder: &Path, arguments: &[&str]) {
    stdout(fleetwatch(&["new"]).arg(folder).args(arguments)).await;
}

async fn refusal(folder: &Path, arguments: &[&str]) -> String {
    let output = fleetwatch(&["new"])
        .arg(folder)
        .args(arguments)
        .output()
        .await
        .unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn read(folder: &Path, file: &str) -> String {
    fs::read_to_string(folder.join(file)).unwrap()
}

#[tokio::test]
async fn a_project_is_short_named_after_its_folder_and_depends_on_this_source() {
    let parent = tempfile::tempdir().unwrap();
    let library = Path::new(env!("CARGO_MANIFEST_DIR"))
        .with_file_name("fleetwatch")
        .canonicalize()
        .unwrap();
    for (folder, flags, package, kind, plural) in [
        (
            "Network Policy_Operator",
            &[][..],
            "network-policy-operator",
            "NetworkPolicy",
            "networkpolicies",
        ),
        (
            "a/b/gadgets-box",
            &["--fleet"],
            "gadgets-box",
            "GadgetsBox",
            "gadgetsboxes",
        ),
        // Its code has another use for the name that the folder suggests.
        (
            "context-operator",
            &[],
            "context-operator",
            "Gadget",
            "gadgets",
        ),
        (
            "1",
            &["--name", "shop", "--kind", "Gateway"],
            "shop",
            "Gateway",
            "gateways",
        ),
    ] {
        let folder = &parent.path().join(folder);
        new(folder, flags).await;
        let (program, manifest) = (read(folder, "src/main.rs"), read(folder, "Cargo.toml"));
        assert!(program.lines().count() <= 150);
        assert!(program.contains(&format!("struct {kind}Spec")), "{program}");
        assert!(
            program.contains(&format!("Manager::new({package:?})")),
            "{program}"
        );
        assert!(read(folder, "rbac.yaml").contains(&format!("[{plural}/status]")));
        assert!(
            manifest.contains(&format!("fleetwatch = {{ path = {library:?} }}")),
            "{manifest}"
        );
        assert!(read(folder, "Dockerfile").contains("COPY --from=fleetwatch"));
        for file in ["Cargo.toml", "Dockerfile", "README.md"] {
            assert!(!read(folder, file).contains("{{"), "{file}");
        }
    }
}

#[tokio::test]
async fn a_git_url_can_take_the_place_of_the_clone() {
    let folder = &tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::create_dir(folder.join(".git")).unwrap();
    new(
        folder,
        &[
            "--name",
            "a",
            "--fleetwatch",
            "https://example.com/gadgets.git#0a1b2c3",
        ],
    )
    .await;
    let source = r#"{ git = "https://example.com/gadgets.git", rev = "0a1b2c3" }"#;
    assert_eq!(read(folder, "Cargo.toml").matches(source).count(), 2);
    assert!(!read(folder, "README.md").contains("--build-context"));
    assert!(!read(folder, "Dockerfile").contains("--from=fleetwatch"));
}

#[tokio::test]
async fn a_mistake_is_named_and_nothing_is_written() {
    let parent = tempfile::tempdir().unwrap();
    let (parent, absent) = (parent.path(), &parent.path().join("shop"));
    fs::write(parent.join("README.md"), "mine").unwrap();
    assert!(
        refusal(parent, &[])
            .await
            .contains("not empty; it has README.md")
    );
    assert!(
        refusal(&parent.join("README.md"), &[])
            .await
            .contains("cannot write a project")
    );
    for (flags, cause) in [
        (["--name", "9lives"], "a letter first"),
        (["--name", "kube"], "a dependency"),
        (["--kind", "my-kind"], "such as Gadget"),
        (["--kind", "Context"], "something else"),
        (["--group", "shop"], "not a domain"),
        (["--group", "a.com\", x = \""], "not a domain"),
        (["--group", "shop.k8s.io"], "belongs to Kubernetes"),
        (["--fleetwatch", parent.to_str().unwrap()], "not a clone"),
        (["--fleetwatch", "git@example.com:a/b"], "ssh://"),
    ] {
        let refusal = refusal(absent, &flags).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(
        (
            fs::read_dir(parent).unwrap().count(),
            read(parent, "README.md")
        ),
        (1, "mine".into())
    );
}
