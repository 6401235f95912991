//! What the in-memory clusters of one test share: a seed, a clock, and the addresses by which they are found.

use std::sync::{Arc, Weak};

use fleetwatch::Manager;
use http::Uri;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    runtime::{Handle, Id},
    time::Instant,
};

use super::{
    clock,
    host::{Handler, Host, HostService},
};
use crate::{Result, error::Context};

const SEED_VARIABLE: &str = "FLEETWATCH_SEED";
/// Nothing can listen on port 0, so an address that escapes to a real client reaches nobody.
const ADDRESS_PREFIX: &str = "https://127.0.0.1:0/in-memory/";

/// The start of 2030.
const START_TIME: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// By the runtime of their test.
static WORLDS: Mutex<Vec<(Id, Weak<World>)>> = Mutex::new(Vec::new());

pub(crate) struct World {
    /// The time of day at an instant of the paused clock.
    virtual_time: Option<(Timestamp, Instant)>,
    random: Mutex<fastrand::Rng>,
    hosts: Mutex<Vec<HostService>>,
}

impl World {
    /// That of the calling test, made by its first cluster.
    pub async fn join(seed: Option<u64>) -> Result<Arc<Self>> {
        let is_virtual = clock::pause().await;
        let mut worlds = WORLDS.lock();
        if let Some(world) = of_this_runtime(&worlds) {
            return Ok(world);
        }
        let seed = match seed {
            Some(seed) => seed,
            None => choose_seed()?,
        };
        let world = Arc::new(Self {
            virtual_time: is_virtual.then(|| (START_TIME, Instant::now())),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            hosts: Mutex::default(),
        });
        worlds.retain(|(_, world)| world.strong_count() > 0);
        worlds.push((Handle::current().id(), Arc::downgrade(&world)));
        Ok(world)
    }

    /// Whether the calling test runs on virtual time.
    pub fn is_virtual_here() -> bool {
        of_this_runtime(&WORLDS.lock()).is_some_and(|world| world.is_virtual())
    }

    pub fn is_virtual(&self) -> bool {
        self.virtual_time.is_some()
    }

    pub fn now(&self) -> Timestamp {
        match self.virtual_time {
            Some((start, at)) => start.checked_add(at.elapsed()).unwrap_or(Timestamp::MAX),
            None => Timestamp::now(),
        }
    }

    pub fn random(&self) -> fastrand::Rng {
        self.random.lock().fork()
    }

    /// Gives `handler` an address for as long as the result lives.
    pub fn host(self: &Arc<Self>, handler: Arc<dyn Handler>) -> Arc<Host> {
        let mut hosts = self.hosts.lock();
        let url = format!("{ADDRESS_PREFIX}{}", hosts.len());
        let host = Arc::new(Host {
            url,
            world: self.clone(),
            handler,
        });
        hosts.push(HostService::of(&host));
        host
    }

    pub fn find(&self, address: &Uri) -> Option<HostService> {
        let number: usize = address
            .to_string()
            .strip_prefix(ADDRESS_PREFIX)?
            .parse()
            .ok()?;
        self.hosts.lock().get(number).cloned()
    }

    /// Has a manager share the seed and the clock.
    pub fn tune(&self, manager: Manager) -> Manager {
        let manager = manager.tune(|tuning| tuning.seed(self.random().u64(..)));
        if self.is_virtual() {
            manager.tune(|tuning| tuning.virtual_time(self.now()))
        } else {
            manager
        }
    }
}

fn of_this_runtime(worlds: &[(Id, Weak<World>)]) -> Option<Arc<World>> {
    let runtime = Handle::try_current().ok()?.id();
    worlds
        .iter()
        .filter(|(id, _)| *id == runtime)
        .find_map(|(_, world)| world.upgrade())
}

pub(crate) fn choose_seed() -> Result<u64> {
    let seed = match std::env::var(SEED_VARIABLE) {
        Ok(given) => given
            .trim()
            .parse()
            .context(format!("use {SEED_VARIABLE}={given:?} as a seed"))?,
        Err(_) => fastrand::u64(..1_000_000_000),
    };
    // The test harness shows this only if the test fails.
    eprintln!("{SEED_VARIABLE}={seed} replays this test");
    Ok(seed)
}
