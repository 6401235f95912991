//! `fleetwatch new`: a project to start from.

mod names;
mod source;

use std::{
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use fleetwatch::{BoxError, cli};

use self::{names::Names, source::Source};

/// Write a new operator's project: a custom resource, its reconciler, a test, its RBAC and a Dockerfile
#[derive(clap::Args)]
pub struct Args {
    /// A folder that is empty, or does not exist yet
    path: PathBuf,

    /// Make it a fan-out, which runs in the members of a fleet
    #[arg(long)]
    fleet: bool,

    /// The name of the package and of the operator [default: the folder's]
    #[arg(long)]
    name: Option<String>,

    /// The custom resource's kind [default: after the name, as Gadget for gadget-operator]
    #[arg(long)]
    kind: Option<String>,

    /// Its API group, which should be a domain of yours
    #[arg(long, default_value = "example.com")]
    group: String,

    /// The fleetwatch to depend on: a clone's folder, or a git URL with an optional #REVISION [default: the one that
    /// this binary was built from]
    #[arg(long, value_name = "SOURCE")]
    fleetwatch: Option<String>,
}

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../templates/", $name))
    };
}

pub fn run(args: &Args) -> Result<(), BoxError> {
    let path = &args.path;
    check_empty(path)
        .map_err(|problem| format!("cannot write a project to {}: {problem}", path.display()))?;
    let (program, rbac, usage) = if args.fleet {
        (
            template!("fleet/main.rs"),
            template!("fleet/rbac.yaml"),
            template!("fleet/usage.md"),
        )
    } else {
        (
            template!("single/main.rs"),
            template!("single/rbac.yaml"),
            template!("single/usage.md"),
        )
    };
    let names = Names::choose(args, program)?;
    let source = args
        .fleetwatch
        .as_deref()
        .map_or_else(Source::of_this_binary, Source::parse)?;
    let words = [names.replacements(), source.replacements()].concat();
    let readme = template!("README.md").replace("{{usage}}\n", usage);
    let files = [
        ("Cargo.toml", template!("Cargo.toml.in")),
        ("src/main.rs", program),
        ("rbac.yaml", rbac),
        ("Dockerfile", template!("Dockerfile")),
        (".dockerignore", template!("dockerignore")),
        (".gitignore", "/target\n"),
        ("README.md", &readme),
    ];
    for (name, template) in files {
        let file = path.join(name);
        create(&file, &fill(template, &words))
            .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
    }
    let Names {
        package,
        kind,
        group,
        ..
    } = names;
    cli::print(format!(
        "Wrote {package}, an operator for the kind {kind} in {group}, to {}.\nRun `cargo test` there. Its README has the next steps.\n",
        path.display()
    ))
}

/// A repository that has just been made counts as empty.
fn check_empty(path: &Path) -> Result<(), BoxError> {
    let entries = match fs::read_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let name = entry?.file_name();
        if name != ".git" {
            return Err(format!("the folder is not empty; it has {}", name.display()).into());
        }
    }
    Ok(())
}

fn create(file: &Path, text: &str) -> std::io::Result<()> {
    file.parent().map(fs::create_dir_all).transpose()?;
    fs::File::create_new(file)?.write_all(text.as_bytes())
}

/// In one pass, so that nothing in a user's name or path is replaced again.
fn fill(template: &str, words: &[(&str, String)]) -> String {
    let (mut text, mut rest) = (String::new(), template);
    let first_in = |rest: &str| {
        let found = words
            .iter()
            .filter_map(|(word, by)| Some((rest.find(word)?, word.len(), by)));
        found.min_by_key(|(start, length, _)| (*start, usize::MAX - length))
    };
    while let Some((start, length, by)) = first_in(rest) {
        text.extend([&rest[..start], by]);
        rest = &rest[start + length..];
    }
    text + rest
}
