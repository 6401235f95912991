//! Checks that modules import only what comes before them, and that no folder has a circle of imports.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, UseTree, visit::Visit};

/// The order of docs/architecture.md.
const ORDER: &str = "types util rbac wire selector object protobuf client server informer cache lease fleet scheduler context \
                     controller fan_out providers webhook observe manager cli opaque testing";

type ItemPath = Vec<String>;

/// For each module, the paths that it names, made absolute.
#[derive(Default)]
struct Crate {
    mentions: BTreeMap<ItemPath, Vec<ItemPath>>,
    /// What each imported name stands for.
    aliases: BTreeMap<ItemPath, ItemPath>,
}

struct Module<'a>(&'a mut Crate, ItemPath);

impl Module<'_> {
    fn mention(&mut self, written: &[String]) -> Option<ItemPath> {
        let mut path = self.1.clone();
        if !["crate", "super", "self"].contains(&written.first()?.as_str()) {
            return None;
        }
        for segment in written {
            match segment.as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                _ => path.push(segment.clone()),
            }
        }
        self.0
            .mentions
            .entry(self.1.clone())
            .or_default()
            .push(path.clone());
        Some(path)
    }

    fn import(&mut self, tree: &UseTree, prefix: &[String]) {
        let extended = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
        let (ident, alias) = match tree {
            UseTree::Path(path) => return self.import(&path.tree, &extended(&path.ident)),
            UseTree::Group(group) => {
                for item in &group.items {
                    self.import(item, prefix);
                }
                return;
            }
            UseTree::Glob(_) => return drop(self.mention(prefix)),
            UseTree::Name(name) => (&name.ident, &name.ident),
            UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        if let Some(path) = self.mention(&extended(ident)) {
            self.0
                .aliases
                .insert([&self.1[..], &[alias.to_string()]].concat(), path);
        }
    }
}

impl Visit<'_> for Module<'_> {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(import) => self.import(&import.tree, &[]),
            // The inline modules are tests, which may use anything.
            Item::Mod(_) => {}
            _ => syn::visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mention(
            &path
                .segments
                .iter()
                .map(|segment| segment.ident.to_string())
                .collect::<Vec<_>>(),
        );
        syn::visit::visit_path(self, path);
    }
}

impl Crate {
    fn add(&mut self, module: ItemPath, source: &str) {
        self.mentions.entry(module.clone()).or_default();
        Module(self, module).visit_file(&syn::parse_file(source).unwrap());
    }

    fn add_folder(&mut self, folder: &Path, module: &[String]) {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_string_lossy().into_owned();
            let child = [module, std::slice::from_ref(&name)].concat();
            match (name.as_str(), path.extension()) {
                ("tests", _) => {}
                (_, None) => self.add_folder(&path, &child),
                (_, Some(extension)) if extension != "rs" => {}
                ("lib" | "mod", _) => {
                    self.add(module.to_vec(), &fs::read_to_string(&path).unwrap())
                }
                _ => self.add(child, &fs::read_to_string(&path).unwrap()),
            }
        }
    }

    /// The module that defines an item, following re-exports.
    fn home_of<'a>(&'a self, path: &'a [String]) -> &'a [String] {
        let length = (0..=path.len())
            .rfind(|length| self.mentions.contains_key(&path[..*length]))
            .unwrap();
        match path
            .get(..=length)
            .and_then(|item| self.aliases.get(item).filter(|it| *it != item))
        {
            Some(original) => self.home_of(original),
            None => &path[..length],
        }
    }

    /// Pairs of sibling modules of which the first, or something in it, uses the second.
    fn edges(&self) -> BTreeSet<(&[String], &[String])> {
        let mut edges = BTreeSet::new();
        for (user, paths) in &self.mentions {
            for used in paths.iter().map(|path| self.home_of(path)) {
                if let Some(fork) = user.iter().zip(used).position(|(one, other)| one != other) {
                    edges.insert((&user[..=fork], &used[..=fork]));
                }
            }
        }
        edges
    }

    /// What is left of the edges once those that lead to no further one are taken away, again and again.
    fn circles(&self) -> Vec<String> {
        let mut edges = self.edges();
        loop {
            let (users, before): (BTreeSet<_>, _) =
                (edges.iter().map(|edge| edge.0).collect(), edges.len());
            edges.retain(|(_, used)| users.contains(used));
            if edges.len() == before {
                return edges
                    .iter()
                    .map(|(user, used)| format!("{} uses {}", user.join("::"), used.join("::")))
                    .collect();
            }
        }
    }
}

#[test]
fn modules_use_only_earlier_ones_and_no_folder_has_a_circle() {
    let mut library = Crate::default();
    library.add_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[]);
    assert_eq!(library.circles(), [""; 0]);
    let place = |module: &String| {
        ORDER
            .split_whitespace()
            .position(|it| it == module)
            .expect(module)
    };
    let top_level: Vec<_> = library
        .edges()
        .into_iter()
        .filter(|(user, _)| user.len() == 1)
        .collect();
    assert!(top_level.len() > 50);
    for (user, used) in top_level {
        assert!(
            place(&user[0]) > place(&used[0]),
            "{user:?} uses {used:?}, which comes later"
        );
    }
}

#[test]
fn a_circle_is_found_through_a_re_export_and_a_path_in_a_signature() {
    let mut example = Crate::default();
    for (module, source) in [
        ("", "pub use self::folder::a::A;"),
        ("folder", ""),
        ("folder a", "use super::{b::B};"),
        ("folder b", "fn f(_: Option<crate::A>) {}"),
    ] {
        example.add(
            module.split_whitespace().map(String::from).collect(),
            source,
        );
    }
    assert_eq!(
        example.circles(),
        ["folder::a uses folder::b", "folder::b uses folder::a"]
    );
}
