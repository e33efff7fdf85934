//! The table of cooldowns. Only [`plimsoll_event::Event::CooldownSet`] writes to it.

use imbl::OrdMap;
use plimsoll_event::{Cooldown, CooldownCause, CooldownSubject};
use serde::{Deserialize, Serialize};

/// A subject's last cooldown for each cause. One that has ended stays, for its count, until its
/// subject goes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cooldowns(OrdMap<CooldownSubject, Vec<Cooldown>>);

impl Cooldowns {
    pub fn of(&self, subject: &CooldownSubject) -> &[Cooldown] {
        self.0.get(subject).map_or(&[], Vec::as_slice)
    }

    /// How many cooldowns the subject has had for this cause.
    pub fn count(&self, subject: &CooldownSubject, cause: CooldownCause) -> u32 {
        self.of(subject).iter().find(|last| last.cause == cause).map_or(0, |last| last.count)
    }

    pub(crate) fn set(&mut self, subject: &CooldownSubject, cooldown: Cooldown) {
        let all = self.0.entry(subject.clone()).or_default();
        all.retain(|last| last.cause != cooldown.cause);
        all.push(cooldown);
    }

    pub(crate) fn forget(&mut self, subject: &CooldownSubject) {
        self.0.remove(subject);
    }
}
