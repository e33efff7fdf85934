//! The names of the instances that a group is to gain.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use plimsoll_model::Machine;

use super::mig::{Mig, MigId};
use crate::common::last_segment;

/// Each group's order that may be on its way. Its repeat has the same names, and so adds nothing.
#[derive(Default)]
pub struct Orders(Mutex<BTreeMap<MigId, Order>>);

struct Order {
    from: u32,
    names: Vec<String>,
}

impl Orders {
    pub fn names(&self, id: &MigId, mig: &Mig, members: &[Machine], count: usize) -> Vec<String> {
        self.note(id, mig);
        let mut orders = self.0.lock();
        let order =
            orders.entry(id.clone()).or_insert(Order { from: mig.target_size, names: vec![] });
        let mut taken: BTreeSet<_> =
            members.iter().map(|one| last_segment(&one.id).to_owned()).collect();
        order.names.retain(|name| taken.insert(name.clone()));
        // A name that is used again could meet the Node of its last bearer, so the time goes in.
        let seed = format!("{} {}", id.group(), jiff::Timestamp::now());
        let fresh = (0..DRAWS_MAX).map(|draw| name(mig, &format!("{seed} {draw}")));
        let lacking = count.saturating_sub(order.names.len());
        order.names.extend(fresh.filter(|name| taken.insert(name.clone())).take(lacking));
        order.names.iter().take(count).cloned().collect()
    }

    /// An order is over once the group's size has changed.
    pub fn note(&self, id: &MigId, mig: &Mig) {
        self.0.lock().retain(|own, order| own != id || order.from == mig.target_size);
    }

    pub fn close(&self, id: &MigId) {
        self.0.lock().remove(id);
    }
}

/// Far more than a group may have instances.
const DRAWS_MAX: u32 = 100_000;

/// As Google names them: the group's base name, a hyphen and four characters.
fn name(mig: &Mig, seed: &str) -> String {
    const CHARACTERS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";
    const BASE_MAX: usize = 58;
    // A base such as `vm-###` asks for numbers.
    let base = mig.base_instance_name.split("-#").next().filter(|base| !base.is_empty());
    let hash = blake3::hash(seed.as_bytes());
    let suffix =
        hash.as_bytes()[..4].iter().map(|byte| CHARACTERS[usize::from(*byte) % CHARACTERS.len()]);
    base.unwrap_or(&mig.name)
        .chars()
        .take(BASE_MAX)
        .chain(['-'])
        .chain(suffix.map(char::from))
        .collect()
}
