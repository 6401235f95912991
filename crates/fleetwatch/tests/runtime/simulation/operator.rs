//! The operator under test. It uses every kind of write, and notes what it sees that it never should.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use fleetwatch::prelude::*;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::fixture::{Valued, config_maps, widgets};

pub const NAMESPACE: &str = "sim";
/// No owner reference reaches from a parent to here.
pub const ELSEWHERE: &str = "elsewhere";

#[derive(Deserialize, PartialEq)]
pub struct Parent {
    pub data: Wishes,
}

#[derive(Deserialize, PartialEq)]
pub struct Wishes {
    pub input: String,
    pub color: String,
    pub parts: String,
    pub patch: String,
    /// Milliseconds between its reads and its writes.
    pub pause: String,
}

impl View for Parent {
    type Kind = ConfigMap;
}

/// The Secret's pin is no number, so this never decodes.
#[derive(Deserialize, PartialEq)]
struct Pin {
    data: BTreeMap<String, u32>,
}

impl View for Pin {
    type Kind = Secret;
}

/// What the users have done that excuses a surprise, and the surprises that have no excuse.
#[derive(Default)]
pub struct Notes {
    pub was_restored: bool,
    /// Parents whose summary someone else has changed.
    pub disturbed: BTreeSet<String>,
    pub violations: Vec<String>,
    /// Every error that the operator has been given.
    pub errors: BTreeSet<String>,
    pub runs: usize,
}

pub type SharedNotes = Arc<Mutex<Notes>>;

struct Process {
    notes: SharedNotes,
    /// The latest version of each input that each parent has seen.
    seen: Mutex<BTreeMap<(String, String), u64>>,
}

pub fn operator(notes: &SharedNotes) -> Manager {
    let parents = Query::all().namespace(NAMESPACE).matching("role=parent");
    let parents = Controller::per_object_in("parents", parents, reconcile)
        .cleanup("example.com/parts", async |_, cx| cx.remove_all().await);
    let copies = Controller::per_member_in(
        "copies",
        Query::dynamic(&widgets()).namespace(NAMESPACE),
        copy,
    )
    .cleanup("example.com/copies", async |_, cx| cx.remove_all().await)
    .workers(2)
    .cleanup_timeout(Duration::from_secs(20));
    let (process, notes) = (
        Process {
            notes: notes.clone(),
            seen: Mutex::default(),
        },
        notes.clone(),
    );
    Manager::new("sim")
        .namespace(NAMESPACE)
        .add_with_state(parents, process)
        .add(copies)
        .on_run(move |run| {
            let mut notes = notes.lock().unwrap();
            notes.runs += 1;
            notes
                .errors
                .extend(run.error.as_ref().map(ToString::to_string));
        })
}

async fn copy(widget: Object<Value>, cx: Context) -> Result<Value> {
    let value = &widget["spec"]["value"];
    let copy = json!({"metadata": {"name": widget.name()}, "data": {"value": value}});
    cx.set_dynamic(&config_maps(), "copies")
        .namespace(NAMESPACE)
        .apply([copy])
        .await?;
    Ok(value.clone())
}

async fn reconcile(parent: Object<Parent>, cx: Context<Process>) -> Result<()> {
    let (name, wishes, process) = (parent.name(), &parent.data, cx.state());
    let input = cx.get::<Valued>(&wishes.input).await?;
    if let Some(input) = &input {
        process.check_order(name, input);
    }
    let value = input.map_or("-".into(), |input| input.data.value.clone());

    let colored = match name {
        "parent-0" => colored(cx.list().dedicated(), &wishes.color).await?,
        "parent-1" => colored(cx.list(), &wishes.color).await?,
        _ => cx
            .derived_with(shared_colored, wishes.color.clone())
            .await?
            .to_string(),
    };
    let Some(target) = cx.get::<Labels<ConfigMap>>("target").await? else {
        process.violation("G2: an object that always exists was read as absent".into());
        return Ok(());
    };
    if let Err(error) = cx.get::<Pin>("secret").await {
        process
            .notes
            .lock()
            .unwrap()
            .errors
            .insert(format!("{error} {error:?}"));
    }
    tokio::time::sleep(Duration::from_millis(wishes.pause.parse().unwrap())).await;

    let mut data = json!({"input": value, "colored": colored});
    data[&wishes.color] = "chosen".into();
    match summarise(name, data, &cx).await {
        Err(error) if error.cause() == Cause::NotOurs => {}
        outcome => outcome?,
    }
    let part = |number| json!({"metadata": {"name": format!("{name}-part-{number}")}, "data": {"value": value}});
    let parts = (0..wishes.parts.parse::<u8>().unwrap()).map(part);
    cx.set_dynamic(&config_maps(), "parts")
        .namespace(ELSEWHERE)
        .apply(parts)
        .await?;
    let patch = (wishes.patch == "yes").then(|| (&target, json!({"data": {name: value}})));
    cx.patch_set::<ConfigMap>("target")
        .namespace(NAMESPACE)
        .apply(patch)
        .await?;
    Ok(())
}

async fn colored(list: fleetwatch::List<Valued>, color: &str) -> Result<String> {
    let found = list
        .namespace(NAMESPACE)
        .matching(format!("color={color}"))
        .await?;
    let found: Vec<_> = found
        .iter()
        .map(|it| format!("{}={}", it.name(), it.data.value))
        .collect();
    Ok(found.join(","))
}

async fn shared_colored(cx: Context, color: String) -> Result<String> {
    colored(cx.list(), &color).await
}

async fn summarise(parent: &str, data: Value, cx: &Context<Process>) -> Result<()> {
    let name = format!("{parent}-summary");
    cx.apply_dynamic(
        &config_maps(),
        &json!({"metadata": {"name": name}, "data": data}),
    )
    .await?;
    cx.apply_dynamic(
        &config_maps(),
        &json!({"metadata": {"name": name, "labels": {"second": "apply"}}}),
    )
    .await?;
    let read = json!(
        cx.get::<ConfigMap>(&name)
            .await?
            .map(|summary| summary.data.clone())
    );
    let is_excused = {
        let notes = cx.state().notes.lock().unwrap();
        notes.was_restored || notes.disturbed.contains(parent)
    };
    if read != data && !is_excused {
        cx.state()
            .violation(format!("G4: {parent} wrote {data}, and then read {read}"));
    }
    Ok(())
}

impl Process {
    fn violation(&self, what: String) {
        self.notes.lock().unwrap().violations.push(what);
    }

    fn check_order(&self, parent: &str, input: &Object<Valued>) {
        let version = input.resource_version().parse().unwrap();
        let before = self
            .seen
            .lock()
            .unwrap()
            .insert((parent.into(), input.name().into()), version);
        if before > Some(version) && !self.notes.lock().unwrap().was_restored {
            self.violation(format!(
                "G4: {parent} saw {input:?} after version {before:?}"
            ));
        }
    }
}
